"""Each script runs in a new interpreter, since pytest has imported all of these modules already."""

import subprocess
import sys


def output_of(script):
    return subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()


def test_a_module_loads_only_when_it_is_used_and_later_imports_get_the_real_one():
    script = """
import sys
from podpatch.lazy_imports import lazy_imports
with lazy_imports():
    import csv as early
    import csv
print("_csv" in sys.modules, *next(early.reader(["a,b"])))
import csv
print(csv is sys.modules["csv"], csv.reader is early.reader, "reader" in vars(csv))
"""
    assert output_of(script) == ["False", "a", "b", "True", "True", "True"]


def test_the_agent_logs_and_serves_without_asyncio():
    script = """
import sys
sys.modules["rich"] = None  # as in the image. structlog would load it, and much else with it
from podpatch.cli import main
main.get_command(None, "run")
from podpatch.runtime import logs
import structlog
logs.configure()
structlog.get_logger().info("Starting")
from podpatch.runtime.server import Server
server = Server(("127.0.0.1", 0), {})
server.start()
server.listening.wait()
print("asyncio" in sys.modules)
"""
    assert output_of(script) == ["False"]
