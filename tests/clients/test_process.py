"""`ctxsnip run` is not felt: input, exit status, signals and the terminal work as without it."""

import contextlib
import os
import pty
import select
import shlex
import signal
import subprocess
import sys

import pytest

from tests.clients.machine import CTXSNIP

NOWHERE = "--upstream=http://127.0.0.1:9"
RUN = [*CTXSNIP, "run", NOWHERE, "--"]
COUNTS_INTERRUPTS = """
import os, select, signal, sys, urllib.request
def typed():
    # A signal that lands just before a blocking read is not handled until the read returns.
    while not select.select([0], [], [], 0.05)[0]:
        pass
    return input()
seen = []
signal.signal(signal.SIGINT, lambda *_: (seen.append(1), os.write(1, b"interrupted\\n")))
print("ready", sys.stdin.isatty(), flush=True)
while (line := typed()) != "quit":
    os.kill(os.getpid(), signal.SIGTSTP)
    print("continued", flush=True)
health = urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/ctxsnip/health")
print("interrupts:", len(seen), "proxy:", health.status)
"""


class Terminal:
    def __init__(self, descriptor):
        self.descriptor, self.unread = descriptor, ""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def expect(self, text):
        while text not in self.unread:
            assert select.select([self.descriptor], [], [], 60)[0], self.unread
            self.unread += os.read(self.descriptor, 4096).decode(errors="replace")
        before, _, self.unread = self.unread.partition(text)
        return before


@contextlib.contextmanager
def shell(machine):
    """An interactive shell with job control, on a terminal of its own."""
    ours, theirs = pty.openpty()
    attach = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"
    with subprocess.Popen([sys.executable, "-c", attach], stdin=theirs, env=machine.env, cwd=machine.project):
        os.close(theirs)
        try:
            yield Terminal(ours)
        finally:
            os.close(ours)


def test_input_output_and_exit_status_are_the_programs(machine):
    done = machine.call(*RUN, "sh", "-c", "cat; exit 7", input="typed", status=7)

    assert done.stdout == "typed"


def test_the_programs_flags_need_no_separator(machine):
    assert machine.ctxsnip("run", NOWHERE, "echo", "--upstream", "-h", "--", "x").stdout == "--upstream -h -- x\n"


def test_process_substitution_reaches_the_program(machine):
    assert machine.call("bash", "-c", f"{shlex.join(RUN)} cat <(echo piped)").stdout == "piped\n"


def test_a_missing_program_is_named_with_the_shells_status(machine):
    assert "no-such-program" in machine.call(*RUN, "no-such-program", status=127).stderr


def test_a_signal_that_lands_on_another_thread_reaches_the_program(machine):
    code = """if True:
        import os, signal, threading
        from ctxsnip.clients import process
        ready, tell = os.pipe()
        os.set_inheritable(tell, True)
        def send():
            os.read(ready, 1)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
        threading.Thread(target=send).start()
        print(process.run(["sh", "-c", f"sleep 0.1; echo >&{tell}; exec sleep 20"], os.environ))
    """
    assert int(machine.call(sys.executable, "-c", code).stdout) == -signal.SIGTERM


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_sent_to_us_ends_the_program_and_then_us(machine, number):
    # Not a shell, which may catch a Ctrl-C and then lose it.
    code = "import os, signal, time; signal.signal(2, signal.SIG_DFL); print(os.getpid(), flush=True); time.sleep(100)"
    command = [*RUN, sys.executable, "-Sc", code]
    # A test run in the background ignores Ctrl-C, and would hand that on.
    settings = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=machine.env, stdout=subprocess.PIPE, **settings) as run:
        child = int(run.stdout.readline())
        run.send_signal(number)

    assert run.returncode == -number
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


def test_ctrl_c_arrives_once_and_suspending_works(machine):
    machine.stub("client", COUNTS_INTERRUPTS)
    with shell(machine) as terminal:
        terminal.type(shlex.join([*RUN, "client"]) + "\n")
        terminal.expect("ready True")
        terminal.type("\x03")
        terminal.expect("interrupted")
        terminal.type("\x1a")
        terminal.expect("Stopped")
        terminal.type("fg\nsuspend yourself\n")
        terminal.expect("Stopped")
        terminal.type("fg\n")
        terminal.expect("continued")
        terminal.type("quit\n")
        terminal.expect("interrupts: ")

        assert terminal.expect("\r\n") == "1 proxy: 200"
