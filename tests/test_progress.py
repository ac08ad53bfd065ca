import io

import pytest

from pcsim.support import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "patience", "shown"), [(Terminal, 0, True), (Terminal, 60, False), (io.StringIO, 0, False)]
)
def test_only_long_work_on_a_terminal_shows_a_bar(stream, patience, shown, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", written := stream())
    monkeypatch.setattr(progress, "PATIENCE", patience)
    with progress.track("outer [x]", 2) as advance:
        advance()
        with progress.track("inner", 10) as inner:
            inner(5)
    assert ("outer [x]" in written.getvalue()) == ("inner" in written.getvalue()) == shown
    assert bool(written.getvalue()) == shown
