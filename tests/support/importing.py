"""Import as the command does, and write the containers that users' files come in."""

import shutil

import numpy as np

from data_tools.importers.importing import OPTIONS, ImportRequest, import_files
from launchers.cli import main, parser
from opmix import open_dataset

WHOLE = ("--split", "train=1")


class Importer:
    def __init__(self, folder, capsys):
        self.out = folder / "out"
        self._capsys = capsys

    def __call__(self, *arguments):
        """Without the preview, which takes longer than all the rest."""
        shutil.rmtree(self.out, ignore_errors=True)
        given = parser().parse_args(["import", *map(str, arguments), "--out", str(self.out)])
        import_files(ImportRequest.of(given.files, self.out, {name: getattr(given, name) for name in OPTIONS}))
        return open_dataset(self.out)

    def refusal(self, *arguments):
        shutil.rmtree(self.out, ignore_errors=True)
        self._capsys.readouterr()
        assert main(["import", *map(str, arguments), "--out", str(self.out)]) == 1
        assert not list(self.out.parent.glob("*out*"))
        (message,) = self._capsys.readouterr().err.splitlines()
        return message

    @property
    def notes(self):
        return "\n".join(open_dataset(self.out).manifest.source["notes"])

    def sizes(self):
        return {split: len(open_dataset(self.out, split)) for split in open_dataset(self.out).manifest.splits}


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def stacked(dataset, group="fields"):
    return np.stack([getattr(trajectory, group) for trajectory in dataset])


def boundaries(dataset):
    return [axis.boundary for axis in dataset.description.domain.axes]


def hdf5(path, arrays, attrs=None, **options):
    """attrs: by the path of a group or an array; "/" is the root."""
    import h5py  # conftest.py must import without it

    with h5py.File(path, "w", **options) as file:
        for name, values in arrays.items():
            file[name] = values
        for name, own in (attrs or {}).items():
            (file[name] if name in file else file.create_group(name)).attrs.update(own)
    return path


def matlab_73(path, **arrays):
    def stored(values):
        values = np.atleast_2d(values).T
        if values.dtype.kind == "c":
            return np.rec.fromarrays([values.real, values.imag], names="real,imag")
        return values

    classes = {name: {"MATLAB_class": np.bytes_("double")} for name in arrays}
    hdf5(path, {name: stored(values) for name, values in arrays.items()}, classes, userblock_size=512)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.0 MAT-file")
    return path


def npy(path, values):
    with path.open("wb") as file:
        np.save(file, values)
    return path


def npz(path, compressed=False, **arrays):
    with path.open("wb") as file:
        (np.savez_compressed if compressed else np.savez)(file, **arrays)
    return path
