import shutil
import subprocess
from pathlib import Path

import pytest
from guarded import Guarded, make_project


@pytest.fixture(scope="session")
def objects(tmp_path_factory):
    return tmp_path_factory.mktemp("objects")


@pytest.fixture(scope="session")
def _template(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("guarded") / "project")
    return project, shutil.copytree(project.root, project.root.with_name("template"))


@pytest.fixture
def guarded(_template, tmp_path, objects):
    """Always at one path, by which kbisect caches what it compiles."""
    project, template = _template
    shutil.rmtree(project.root, ignore_errors=True)
    shutil.copytree(template, project.root)
    return Guarded(project, tmp_path, objects)


@pytest.fixture(scope="session")
def full_disk(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "full_disk.so"
    source = Path(__file__).with_name("full_disk.c")
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    return str(library)
