import os

import pytest

from tests.packaging.installs import MOST_MEGABYTES, UV, build, tried


def test_the_wheel_installs_small_whole_and_with_no_framework_and_its_demo_runs_elsewhere(tmp_path):
    if not UV:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("uv is not installed: pip install uv")

    installed = tried(build(tmp_path / "dist")["wheel"], "uv tool", tmp_path)

    assert "snip" in installed.demo
    assert not installed.missing_files
    assert not installed.frameworks
    assert installed.megabytes < MOST_MEGABYTES
