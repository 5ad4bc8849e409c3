from pathlib import Path

import pytest

from lightning_symnoise._files import atomic_write


def test_the_file_changes_only_when_the_block_ends(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with atomic_write(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"
    assert path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, error):
    path = tmp_path / "file"
    path.write_bytes(b"old")

    def write():
        with atomic_write(path) as file:
            file.write(b"half")
            raise error

    with pytest.raises(error):
        write()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_folders_are_made_and_permissions_are_those_of_any_file():
    with atomic_write("new/folder/ours") as file:
        file.write(b"x")
    Path("plain").touch()
    assert Path("new/folder/ours").stat().st_mode == Path("plain").stat().st_mode


def test_a_link_is_written_through():
    Path("link").symlink_to("target")
    with atomic_write("link") as file:
        file.write(b"x")
    assert Path("link").is_symlink()
    assert Path("target").read_bytes() == b"x"


def test_a_folder_is_refused_by_the_name_that_was_given():
    Path("results").mkdir()
    with pytest.raises(IsADirectoryError, match="results is a folder"), atomic_write("results"):
        pass
