"""A table as a CSV file in which names stay text when a spreadsheet opens it."""

import re
from pathlib import Path

import pandas as pd

MONTH = (
    r"jan(uary)?|feb(ruary)?|mar(ch?)?|apr(il?)?|may|june?|july?|aug(ust)?"
    r"|sep(t(ember)?)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
WHOLE_NUMBER = re.compile(r"0|[1-9]\d{0,10}")  # is shown as it was written
FORMULA = re.compile(r"[\s=+\-@'#]|(true|false)$", re.IGNORECASE)
NUMBER_OR_DATE = re.compile(
    rf"(?=.*\d)([\W\d]|{MONTH}|(?<=[\d.])[et](?=[\d+-])|(?<=[\d ])[ap]m?$)+", re.IGNORECASE
)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table = table.rename(columns=as_text)
    for name in table.select_dtypes(exclude="number"):
        table[name] = table[name].astype("category").cat.rename_categories(as_text)
    table.to_csv(path, index=False, encoding="utf-8-sig")  # without the mark, Excel takes a local encoding


def as_text(value: object) -> str:
    """The name, after an apostrophe if a spreadsheet would change it or if it starts with one."""
    name = str(value)
    changes = FORMULA.match(name) or (NUMBER_OR_DATE.fullmatch(name) and not WHOLE_NUMBER.fullmatch(name))
    return f"'{name}" if changes else name
