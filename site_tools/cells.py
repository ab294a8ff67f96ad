"""nbdev processors for the site."""

import ast

LONG_CELL = 30  # lines


def show_source(cell):
    """Show an exported cell, folded if it is long or only imports."""
    directives = cell.directives_.keys()
    if "default_exp" in directives:
        del cell["source"]
    elif cell.source and directives & {"export", "exporti"}:
        statements = ast.parse(cell.source).body
        names = [s.name for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)]
        imports = isinstance(statements[0], ast.Import | ast.ImportFrom)
        folded = imports or cell.source.count("\n") > LONG_CELL
        summary = (
            "Imports" if imports else "Source" + "".join(f" · <code>{name}</code>" for name in names[:3])
        )
        cell.source = (
            f'#| code-fold: {"true" if folded else "show"}\n#| code-summary: "{summary}"\n{cell.source}'
        )


def plain_tables(cell):
    """Pass HTML outputs on as Markdown. Quarto would otherwise load scripts for them from another host."""
    for output in cell.get("outputs", []):
        if "text/html" in output.get("data", {}):
            html = "".join(output["data"].pop("text/html"))
            output["data"]["text/markdown"] = f"```{{=html}}\n{html}\n```\n".splitlines(keepends=True)
