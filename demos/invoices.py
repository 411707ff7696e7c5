"""Import invoices from CSV. A bad amount fails the run; edit `csv`, and a retry gets through."""

import csv
import io
from datetime import date
from decimal import Decimal, InvalidOperation
from typing import Any, NotRequired, TypedDict

from pausepoint.engine import END, START, StateGraph

# The second amount has a letter O for a zero.
EXAMPLE = """\
supplier,due,amount
Northlight Paper,2027-02-01,312.40
Tern Couriers,2027-02-09,1O5.00
Northlight Paper,2027-02-15,88.10
"""


class Upload(TypedDict):
    csv: str


class Invoice(TypedDict):
    supplier: str
    due: date
    amount: Decimal


class Import(Upload):
    invoices: NotRequired[list[Invoice]]
    owed: NotRequired[dict[str, Decimal]]


def parse(state: Import) -> dict[str, Any]:
    invoices = []
    rows = csv.DictReader(io.StringIO(state["csv"]), restval="")
    for row in rows:
        try:
            amount = Decimal(row["amount"])
        except InvalidOperation:
            raise ValueError(f"Line {rows.line_num}: {row['amount']!r} is not an amount.") from None
        due = date.fromisoformat(row["due"])
        invoices.append(Invoice(supplier=row["supplier"], due=due, amount=amount))
    return {"invoices": invoices}


def total(state: Import) -> dict[str, Any]:
    owed: dict[str, Decimal] = {}
    for invoice in state["invoices"]:
        owed[invoice["supplier"]] = owed.get(invoice["supplier"], 0) + invoice["amount"]
    return {"owed": owed}


builder = StateGraph(Import, input_schema=Upload)
builder.add_sequence([parse, total])
builder.add_edge(START, "parse")
builder.add_edge("total", END)
graph = builder.compile(name="invoices")


def main() -> None:
    from pausepoint.storage import InMemorySaver

    app = graph.copy({"checkpointer": InMemorySaver()})
    config = {"configurable": {"thread_id": "import"}}
    try:
        app.invoke({"csv": EXAMPLE}, config)
    except ValueError as error:
        print("Failed:", error)
    app.update_state(config, {"csv": EXAMPLE.replace("1O5", "105")})
    print("Corrected the amount. Retrying.")
    for supplier, amount in app.invoke(None, config)["owed"].items():
        print(f"{supplier}: {amount}")


if __name__ == "__main__":
    main()
