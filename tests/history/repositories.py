"""Real git histories for the tests."""

from samples import ASSERTS

GIT = "git -c user.name=test -c user.email=test@example.org"


def start(project, library, test=ASSERTS):
    project.shell("git checkout -qb main")
    project.with_make({"lib.cu": library, "app_test.cc": test, ".gitignore": "*.o\napp_test\nbuilds\n"})
    return head(project)


def head(project):
    return project.shell("git rev-parse HEAD").strip()


def commit(project, files):
    return head(project.write(files))


def branch(project, name, *commits):
    """Made from the current commit, to which it returns."""
    project.shell(f"git checkout -qb {name}")
    hashes = [commit(project, files) for files in commits]
    project.shell("git checkout -q -")
    return hashes


def merge(project, name):
    project.shell(f"{GIT} merge -q --no-ff -m 'merge {name}' {name}")
    return head(project)


def state(project):
    """All that kbisect must leave alone."""
    return project.shell(
        "git for-each-ref; git symbolic-ref HEAD; git stash list; git status --short; git diff; "
        "git diff --cached; git reflog"
    )


def git_files(project):
    """All in the git folder but objects, with its time."""
    return project.shell("find .git -name objects -prune -o -type f -printf '%p %T@ %s\\n' | sort")


def laid(project, overlay):
    return {str(file.relative_to(project.root)): entry and entry.data for file, entry in overlay.items()}
