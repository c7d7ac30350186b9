import json

import pytest

from framework.saving.run_folder import TRAINING_FILE, RunFolder


@pytest.mark.parametrize(
    ("errors", "best"),
    [([0.5, 0.2, 0.9], 1), ([0.2, 0.9, 0.2], 2), ([None, 0.9, None], 1), ([None], None), ([], None)],
)
def test_the_best_checkpoint_is_the_latest_with_the_lowest_validation_error(tmp_path, errors, best):
    run = RunFolder(tmp_path)
    for step, error in enumerate(errors):
        run.checkpoint(step).mkdir(parents=True)
        (run.checkpoint(step) / TRAINING_FILE).write_text(json.dumps({"val_vrmse": error}))
    assert run.best_checkpoint() == (None if best is None else run.checkpoint(best))
