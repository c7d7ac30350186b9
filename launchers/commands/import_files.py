"""`opmix import`."""

from argparse import ArgumentParser, Namespace

from launchers.commands.inspect import show_dataset
from launchers.options import add_overwrite_option, path

_USUAL_WORKERS = 8


def add_arguments(parser: ArgumentParser) -> None:
    """Take the files, the dataset's folder, and how to split them."""
    add = parser.add_argument
    add("files", nargs="+", type=path, metavar="FILE", help="files, or folders of them")
    add("--out", required=True, metavar="DIR", help="a folder, or an address such as s3://BUCKET/NAME")
    add("--append", action="store_true", help="add what is new in the files, with the options of the first import")
    add("--family", help="its name in a mix; by default the first file's")
    add("--split", metavar="train=0.8,val=0.1,id=0.1", help="shares of the trajectories, or of the time")
    add("--ood", action="append", metavar="'nu>0.05'", help="or nu=0.05:0.1; these trajectories become the ood split")
    add("--given-frames", type=int, metavar="N", help="frames that evaluation shows a model before it predicts")
    add("--symmetry", action="append", metavar="x=-x,u=-u", help="takes solutions to others, to train on those too")
    add("--precision", choices=("float32", "float16"), help="float16 errs by at most 1/8,192 of a frame's range")
    add("--compress", action="store_true", help="without loss")
    add("--workers", type=int, metavar="N", help="processes; by default one for every two cores, and at most 8")
    add_overwrite_option(parser)
    add_reading_options(parser)


def run(options: Namespace) -> None:
    """Write the files as a dataset, and describe it."""
    import psutil

    from data_tools.errors import require_at_least
    from data_tools.importers.importing import OPTIONS, ImportRequest, import_files
    from data_tools.outputs import Writer
    from launchers.job.tuning import keep_freed_memory, release_freed_memory

    keeps_memory = keep_freed_memory()
    if options.workers is None:  # each has two threads
        options.workers = min(max((psutil.cpu_count(logical=False) or 1) // 2, 1), _USUAL_WORKERS)
    require_at_least(1, "--", options, "workers")
    given = {name: getattr(options, name) for name in OPTIONS}
    request = ImportRequest.of(options.files, options.out, given, writer=Writer("opmix import", options.overwrite))
    import_files(request, options.workers)
    if keeps_memory:
        release_freed_memory()
    show_dataset(options.out, verify=False)


def add_reading_options(parser: ArgumentParser) -> None:
    """Take the options by which `opmix import` and `opmix predict` are told what a file holds."""
    add = parser.add_argument_group("what the files hold, in place of what is understood from them").add_argument
    add("--axes", metavar="sample,time,field,x,y", help="the meaning of each axis of the array; point is a mesh's")
    add("--fields", metavar="A,NEW=OLD", help="the arrays or columns to predict, or names for a nameless array's")
    add("--inputs", metavar="A,B|none", help="those that are given and not predicted: static fields, and forcing")
    add("--solid", metavar="NAME|nan|none", help="the mask or the fraction of a solid, or that NaN marks one")
    add("--fluid", metavar="NAME", help="the same, for an array that marks the other side")
    add("--quantities", metavar="A,B|none", help="the time series to forecast with the fields, such as a drag")
    add("--param", action="append", metavar="nu=0.1", help="or a value for each file; NEW=OLD renames, nu=none drops")
    add("--join", choices=("samples", "time", "fields"), help="what several files are to each other")
    add("--dt", type=float, help="the time step; the file's times are then not read")
    add("--frames", metavar="START:STOP:STEP", help="the frames to take, as a Python slice")
    add("--drop-repeats", action="store_true", help="keep the first of several frames that have one time")
    add("--uneven", action="store_true", help="keep uneven time steps, for recipe=continuous")
    add("--allow-missing", action="store_true", help="mask any NaN, and frames that are missing")
    add("--fill-value", type=float, metavar="NUMBER", help="marks missing values, as in --fill-value=-9999")
    add("--geometry", choices=("plane", "legendre-gauss", "equiangular", "cell-centred"), help="or a sphere's grid")
    add("--periodic", metavar="x,y|none", help="the periodic axes")
    add("--boundary", metavar="x=inflow:outflow,y=wall", help="of each side, or one for all that are not periodic")
    add("--length", metavar="LX,LY", help="of the domain along each axis")
    add("--stride", type=int, metavar="N", help="take every Nth point along each axis of space")
    add("--region", metavar="lat=10:25,lon=150:165", help="the part of a grid to take, by its coordinates")
    add("--staggered", choices=("centre", "keep"), help="move values on the cells' faces to the centres, or keep them")
    add("--decimal", choices=(".", ","), metavar=".|,", help="the decimal mark of a CSV file")
