"""The reference page, written from the docstrings that `help()` shows."""

import inspect
import re
import textwrap

SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*)\n?((?:[ ]+.*\n?)*)", re.MULTILINE)


def _entry(match):
    name, _, kind = match[1].partition(" : ")
    term = f"`{name}`" + (f" · {kind}" if kind else "") if kind or name.isidentifier() else name
    description = " ".join(match[2].split())
    return f"- {term}{'<br>' * bool(description)}{description}\n"


def docstring_markdown(thing):
    """A numpydoc docstring as Markdown."""
    summary, *sections = SECTION.split(inspect.getdoc(thing))
    parts = [summary]
    for title, body in zip(sections[::2], sections[1::2]):
        if title == "Examples":
            parts.append(f"```python\n{body.strip()}\n```")
        else:
            parts += [f"**{title}**", body if title == "Notes" else ENTRY.sub(_entry, body)]
    return "\n\n".join(parts)


def _signature(name, thing):
    parameters = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return "\n".join(textwrap.wrap(f"{name}{inspect.Signature(plain)}", 96, subsequent_indent="    "))


def describe(name, thing, anchor=None, level=3):
    """The heading, signature and docstring of a function, class or property."""
    signature = "" if isinstance(thing, property) else f"```python\n{_signature(name, thing)}\n```\n\n"
    return f"{'#' * level} `{name}` {{#{anchor or name}}}\n\n{signature}{docstring_markdown(thing)}\n"


def public_members(cls):
    """The methods and properties that this package gives `cls`, by name."""
    members = {}
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if not name.startswith("_") and owner.__module__.startswith("treeweights_nb"):
            member = inspect.unwrap(getattr(cls, name))
            if (inspect.isfunction(member) and not name.startswith("set_")) or isinstance(member, property):
                members[name] = member
    return dict(sorted(members.items(), key=lambda item: isinstance(item[1], property)))


def describe_classes(classes, shared_title):
    """Each class with its own members. Members that several share are described once, and linked to."""
    members = {cls: public_members(cls) for cls in classes}
    anchors, shared, parts = {}, [], []
    for cls, own in members.items():
        for name, member in own.items():
            users = [other.__name__ for other in classes if members[other].get(name) is member]
            if member not in anchors:
                anchors[member] = f"{cls.__name__}.{name}"
                if len(users) > 1:
                    note = "" if len(users) == len(classes) else f"\nOffered by {', '.join(users)}.\n"
                    shared.append(describe(name, member, anchors[member]) + note)
    for cls, own in members.items():
        parts += [describe(cls.__name__, cls, level=2)]
        parts += [
            "**Members:** " + ", ".join(f"[`{name}`](#{anchors[member]})" for name, member in own.items())
        ]
        alone = {n: m for n, m in own.items() if sum(members[other].get(n) is m for other in classes) == 1}
        parts += [describe(f"{cls.__name__}.{name}", member) for name, member in alone.items()]
    return "\n\n".join([*parts, *([f"## {shared_title}", *shared] if shared else [])])


def describe_module(module, title):
    """Every public name of `module`."""
    parts = [f"## {title}\n\nImport these from `{module.__name__}`."]
    for name in module.__all__:
        thing = getattr(module, name)
        parts.append(describe(name, thing))
        if inspect.isclass(thing):
            parts += [
                describe(f"{name}.{key}", member, level=4) for key, member in public_members(thing).items()
            ]
    return "\n\n".join(parts)
