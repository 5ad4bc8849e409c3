"""A run that is killed at any moment resumes to the same report, and leaves only whole files."""

import os
import random
import signal
import sys
from pathlib import Path

import pytest
from lightning.pytorch.callbacks import LambdaCallback

from lightning_symnoise import CRTCallback, NoiseReport, PersistenceCallback
from tests.resilience.launching import alone
from tests.resilience.made import EPOCHS, STEPS, Plain, data, pool, saving
from tests.runs import trainer

pytestmark = pytest.mark.filterwarnings("ignore:Checkpoint directory", "ignore:Be aware that")

# A function, how often a run calls it at least, and how many calls after it the signal may come.
MOMENTS = {
    "step": ("training_step", EPOCHS * STEPS, 300),
    "epoch's end": ("close_epoch", EPOCHS, 500),
    "checkpoint": ("_atomic_save", EPOCHS, 400),
    "report": ("write_files", 1, 2000),
    "file": ("fsync", 3, 1),
}


def fit(route, steps=None, ckpt_path=None, **limits):
    """The verdicts and the last persistence."""
    crt, module = CRTCallback(sweep=route == "sweep"), pool() if route == "pool" else Plain()
    options = {"max_epochs": EPOCHS, "enable_checkpointing": True, **limits}
    fitter = trainer(crt, PersistenceCallback(), saving(steps), **options)
    fitter.fit(module, *data(), ckpt_path=ckpt_path)
    own = [module.report()] if route == "pool" else [crt.report(split="val")]
    return crt, [crt.report(), *own], fitter.callback_metrics.get("persistence/mean")


def fit_until(number, name, occurrence, delay, route):
    """Counting calls, unlike a timer, hits the same line on every machine."""

    def count(frame, event, function):
        nonlocal occurrence, delay
        if event not in ("call", "c_call"):
            return
        if occurrence:
            occurrence -= (frame.f_code.co_name if event == "call" else function.__name__) == name
        delay -= not occurrence
        if not delay:
            sys.setprofile(None)
            Path("signalled").touch()
            os.kill(os.getpid(), number)

    sys.setprofile(count)
    fit(route)


def check_a_kill(route, number, name, occurrence, delay, expected, persistence):
    code = alone(fit_until, number, name, occurrence, delay, route)
    assert Path("signalled").exists()
    assert code == (-number if number == signal.SIGKILL else 0)
    for path in Path().glob("symnoise*/[!.]*"):
        if path.suffix == ".html":
            assert path.read_text().rstrip().endswith("</html>")
        else:
            report = NoiseReport.load(path.with_suffix(".safetensors"))
            assert path.suffix != ".csv" or len(path.read_text().splitlines()) == len(report) + 1
    crt, found, last = fit(route, ckpt_path=max(Path().glob("all/*.ckpt"), default=None))
    assert found == expected
    assert last is None or last == persistence  # None if nothing was left to train
    assert NoiseReport.load(f"{crt.report_dir}/report.safetensors") == expected[0]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        results = {}
        for route in ("plain", "sweep", "pool"):
            patch.chdir(tmp_path_factory.mktemp(route))
            results[route] = fit(route)[1:]
    return results


@pytest.mark.parametrize(
    ("route", "number", "moment"),
    [
        *(("pool", signal.SIGKILL, moment) for moment in MOMENTS),
        ("plain", signal.SIGKILL, "file"),
        ("sweep", signal.SIGKILL, "epoch's end"),
        ("pool", signal.SIGTERM, "step"),
        ("plain", signal.SIGTERM, "checkpoint"),
        ("plain", signal.SIGTERM, "report"),
    ],
)
def test_killed_and_resumed(unbroken, route, number, moment):
    name, times, calls = MOMENTS[moment]
    draw = random.Random(f"{route} {int(number)} {moment}").randint
    check_a_kill(route, number, name, draw(1, times), draw(1, calls), *unbroken[route])


@pytest.mark.parametrize("route", ["plain", "sweep"])
@pytest.mark.parametrize("last", [EPOCHS * STEPS, 8])
def test_resumed_from_the_very_last_step(route, last):
    limits = {"max_steps": 8} if last == 8 else {}
    expected = fit(route, 4, **limits)[1][0]
    crt, found, _ = fit(route, ckpt_path=f"all/step-{last:03d}.ckpt", **limits)
    assert found[0] == expected == NoiseReport.load(f"{crt.report_dir}/report.safetensors")


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_a_pool_that_breaks_off_saves_its_finished_epochs(error):
    def stop(fitter, *_):
        if fitter.global_step == 2 * STEPS + 1:
            raise error

    whole, broken = pool(max_member_epochs=2), pool()
    trainer(max_epochs=EPOCHS).fit(whole, data()[0])
    with pytest.raises((SystemExit, error)):
        trainer(LambdaCallback(on_train_batch_end=stop), max_epochs=EPOCHS).fit(broken, data()[0])
    saved = NoiseReport.load(f"{broken.report_dir}/report.safetensors")
    assert saved == broken.report() and saved.score.equal(whole.report().score)
    assert not Path(broken.report_dir, "report.html").exists()


def test_a_pool_saves_its_report_when_nothing_is_left_to_train():
    first, resumed = pool(), pool()
    fitter = trainer(max_epochs=2)
    fitter.fit(first, data()[0])
    fitter.save_checkpoint("last.ckpt")
    trainer(max_epochs=2).fit(resumed, data()[0], ckpt_path="last.ckpt")
    assert resumed.report_dir != first.report_dir
    assert NoiseReport.load(f"{resumed.report_dir}/report.safetensors") == first.report()
