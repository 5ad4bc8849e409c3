import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[3]


def test_the_wheel_holds_the_pages_files(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = (ROOT / "lightning_symnoise/_review/page").glob("*.*")
    names = {file.relative_to(ROOT).as_posix() for file in files}
    assert {Path(name).suffix for name in names} == {".py", ".html", ".css", ".js"}
    with zipfile.ZipFile(wheel) as archive:
        assert names <= set(archive.namelist())
