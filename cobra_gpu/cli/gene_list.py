"""Gene lists as R, spreadsheets and MSigDB save them.

The data's own gene names tell genes from headers, row numbers and descriptions, so no layout has to be guessed.
"""

import csv
import json
import re
from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path

from cobra_gpu.cli.messages import logger

TRUE = {"true", "t", "yes", "y", "x", "wahr", "vrai", "verdadero", "vero", "waar"}
FALSE = {"false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"}


def read_gene_list(path: Path, genes: Sequence[str]) -> list[str]:
    """The names in a file that are among `genes`, and then those that stand like them but are not."""
    content, known = path.read_bytes(), set(genes)
    if "\0" in (text := content.decode(json.detect_encoding(content), "replace")):
        raise ValueError(f"{path} is not a text file. Save the gene names as text or CSV.")
    lines = text.splitlines()
    rows = [_cells(line, known) for line in lines if line.strip() and not line.startswith(("#", ">"))]
    if not rows:
        raise ValueError(f"{path} is empty. It must list gene names.")
    if not (listed := [row for row in rows if known.intersection(row)]):
        other_case = {cell.lower() for row in rows for cell in row}
        examples = [gene for gene in genes if gene.lower() in other_case] or genes
        raise ValueError(
            f"{path} names no gene of the data. It starts with {rows[0][0][:30]!r}; "
            f"the genes have names such as {', '.join(map(repr, examples[:3]))}."
        )
    body = rows if rows[0] is listed[0] else rows[1:]
    for column in zip_longest(*listed, fillvalue=""):
        _refuse_flags(path, column)
    columns = [column for column in zip_longest(*body, fillvalue="") if _are_genes(column, known)]
    sets = [row[2 * (path.suffix.lower() == ".gmt") :] for row in listed if len(known.intersection(row)) > 2]
    names = dict.fromkeys(name for cells in (*columns, *sets) for name in cells if name)
    found = [name for name in names if name in known]
    logger.info(f"{path} names {len(found):,} genes of the data.")
    return found + [name for name in names if name not in known and not name.isdecimal()]


def _cells(line: str, known: Collection[str]) -> list[str]:
    """Tabs, commas and semicolons separate, and spaces do in a line that has none of those."""
    if (line := line.strip(" \xa0\ufeff")) in known:
        return [line]
    separator = "," if re.search(r"[\t,;]", re.sub(r'"[^"]*"', "", line)) else " "
    line = re.sub(r"[\t;]" if separator == "," else r"[\s|]", separator, line)
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell if cell in known else cell.removeprefix("c(").strip(" \xa0\"'[]()") for cell in cells]


def _are_genes(column: Sequence[str], known: set[str]) -> bool:
    """Not a column of classes, such as cell types, of which one happens to be a gene's name."""
    filled = [cell for cell in column if cell]
    return bool(known.intersection(filled)) and not (
        len(set(filled)) <= 5 and len(filled) > 4 * len(set(filled))
    )


def _refuse_flags(path: Path, column: Sequence[str]) -> None:
    """Whether such a column marks the genes to take, those to leave or something else, only its author knows."""
    values = {cell.lower() for cell in column} - {"na", "nan"}
    digits = {value.removesuffix(".0") for value in values} in ({"0", "1"}, {"1", ""}) and len(column) > 2
    if digits or (len(column) > 1 and values - {""} and values <= TRUE | FALSE | {""} and values - TRUE):
        raise ValueError(
            f"{path} has a True/False column ({', '.join(map(repr, sorted(set(column))))}), so it is unclear which "
            "of its genes are meant. Keep only their rows, without that column."
        )
