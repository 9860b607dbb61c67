"""kbisect.toml: defaults for the shared options."""

from pathlib import Path

import click

VERSION = 1

_TYPES: dict[str, tuple[type, ...]] = {
    "device": (str,),
    "build": (str,),
    "patches": (list, str),
    "out": (str,),
    "timeout": (int, float),
    "build_timeout": (int, float),
    "apply": (bool,),
    "json": (bool,),
    "junit": (str,),
    "sarif": (str,),
    "schedule": (str,),
    "seed": (int,),
    "runs": (int,),
    "confidence": (float,),
    "screen": (bool,),
    "slurm": (str,),
    "jobs": (int,),
    "launcher": (str,),
    "python": (str,),
    "version": (int,),
}


def read_settings(start: Path) -> dict[str, object]:
    """From the nearest kbisect.toml between `start` and the repository's root."""
    for folder in (start, *start.parents):
        if (path := folder / "kbisect.toml").is_file():
            return _read(path)
        if (folder / ".git").exists():
            break
    return {}


def _read(path: Path) -> dict[str, object]:
    import tomllib

    from kbisect.support.decoding import read_text

    try:
        settings = tomllib.loads(read_text(path, errors="strict"))
    except UnicodeDecodeError:
        raise click.ClickException(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{path} is not valid TOML: {error}") from None
    settings = {name.replace("-", "_"): value for name, value in settings.items()}  # as the option is spelt
    # First, as a newer file may have settings that are unknown here.
    if type(version := settings.get("version")) is int and version > VERSION:
        raise click.ClickException(f"{path} is for a newer kbisect.")
    for name, value in settings.items():
        if name not in _TYPES:
            raise click.ClickException(
                f"{path}: there is no setting {name!r}. There are: {', '.join(_TYPES)}."
            )
        if type(value) not in _TYPES[name]:
            raise click.ClickException(
                f"{path}: {name} must be of type {_TYPES[name][0].__name__}, not {value!r}."
            )
        if "\\x00" in repr(value):
            raise click.ClickException(f"{path}: {name} holds a NUL character.")
    settings.pop("version", None)
    if (folders := settings.get("patches")) is not None:
        settings["patches"] = [
            path.parent / str(each) for each in ([folders] if isinstance(folders, str) else folders)
        ]
    if "/" in settings.get("python", ""):
        settings["python"] = str(path.parent / settings["python"])
    for name in settings.keys() & {"out", "junit", "sarif"}:
        settings[name] = path.parent / settings[name]
    return {"as_json" if name == "json" else name: value for name, value in settings.items()}
