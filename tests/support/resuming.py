"""A pytest plugin that lets a session be stopped at any moment and carried on by the next."""

from collections import Counter

import pytest

MOST_STARTS = 3  # compilers' caches survive a stop, so a long test gets further each time


class Resume:
    """Keeps a journal of `outcome nodeid` lines, and leaves out the tests that it shows to be over."""

    def __init__(self, journal):
        self.journal = journal
        journal.parent.mkdir(parents=True, exist_ok=True)
        journal.touch()

    def _entries(self):
        return [line.split(" ", 1) for line in self.journal.read_text(encoding="utf-8").splitlines()]

    def _write(self, outcome, nodeid):
        with self.journal.open("a", encoding="utf-8") as file:
            print(outcome, nodeid, file=file)

    def _failed(self):
        return sorted({nodeid for outcome, nodeid in self._entries() if outcome == "failed"})

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        entries = self._entries()
        over = {nodeid for outcome, nodeid in entries if outcome != "started"}
        for nodeid, starts in Counter(nodeid for _, nodeid in entries if nodeid not in over).items():
            if starts >= MOST_STARTS:
                self._write("failed", nodeid)
                over.add(nodeid)
        items[:] = [item for item in items if item.nodeid not in over]

    def pytest_runtest_logstart(self, nodeid):
        self._write("started", nodeid)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._write(report.outcome, report.nodeid)

    def pytest_terminal_summary(self, terminalreporter):
        for nodeid in self._failed():
            terminalreporter.line(
                f"FAILED or never finished, in this part or an earlier one: {nodeid}", red=True
            )

    def pytest_sessionfinish(self, session, exitstatus):
        if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and self._entries():
            session.exitstatus = pytest.ExitCode.TESTS_FAILED if self._failed() else pytest.ExitCode.OK
