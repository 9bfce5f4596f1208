"""What `providers install` asks of the installer, which is replaced here."""

import pytest

from asyncflow.compat import installer, installing


@pytest.fixture
def install(monkeypatch, tmp_path):
    """Takes the installer's exit codes, and gives the command's and what was asked for."""
    monkeypatch.setattr(installing.sysconfig, "get_path", lambda name: str(tmp_path))

    def run(*codes, installed="pandas numpy"):
        asked = []
        monkeypatch.setattr(installing, "release_of", dict.fromkeys(installed.split(), "99").get)

        def answer(requirements):
            asked.append([each.partition(";")[0] for each in requirements])
            return codes[len(asked) - 1]

        monkeypatch.setattr(installer, "install", answer)
        return installing.install_providers(["http"], 2, tmp_path), asked

    return run


def test_an_older_pandas_gets_a_numpy_that_it_imports_with(install, capsys):
    code, asked = install(0, 0)
    assert code == 0 and {"pandas<2.2", "numpy<2"} <= set(asked[-1])
    assert not capsys.readouterr().err


@pytest.mark.parametrize("more", ["", "pyarrow"])
def test_pyarrow_is_held_back_but_never_added(install, more):
    _, asked = install(0, 0, installed=f"pandas numpy {more}")
    assert ("pyarrow<26" in asked[-1]) == bool(more)


def test_a_pandas_that_must_stay_gives_a_warning(install, capsys):
    assert install(0, 1)[0] == 0
    assert "`get_pandas_df`" in capsys.readouterr().err


def test_providers_that_do_not_install_are_still_a_failure(install):
    code, asked = install(1)
    assert (code, len(asked)) == (1, 1)
