"""The notes for a long Markdown draft. July has a misspelt word, for a reviewer to mend."""

import calendar

# For each month: what was released, why, and what came of it.
_RELEASES = (
    ("saved searches", "people typed the same filters every morning", "A third of teams keep one."),
    ("a faster importer", "large files timed out", "A million rows now load in a minute."),
    ("annual plans", "finance teams wanted one invoice", "Renewals need no reminder now."),
    ("an audit log", "nobody could tell who changed a report", "Two reviews have relied on it."),
    ("support in Lisbon", "Europe waited overnight for replies", "Mornings are covered at last."),
    ("scheduled exports", "reports were sent by hand", "Most leave on Monday at seven."),
    ("single sign-on", "passwords were shared", "We recieved no lockout reports after it."),
    ("a second replica", "repairs meant downtime", "The next repair went unnoticed."),
    ("comments on reports", "decisions were lost in chat", "Threads are short, and get closed."),
    ("a public API", "customers scraped our pages", "The scrapers have all moved over."),
    ("usage alerts", "bills came as a surprise", "Billing questions fell by half."),
    ("a dark theme", "it was the most requested change", "One person in four has switched."),
)


def paragraphs() -> list[str]:
    found = [
        "This is what we built in 2026, month by month. The figures come from the "
        "[status page](https://status.example.com/2026).",
        "<!-- Finance must confirm the customer counts before this goes out. -->",
    ]
    for number, release in enumerate(_RELEASES, 1):
        found += _month(number, *release)
    return [
        *found,
        "## Check the figures",
        "```sql\nSELECT month, count(*) AS tickets\nFROM support_tickets\nGROUP BY month;\n```",
    ]


def _month(number: int, feature: str, need: str, result: str) -> list[str]:
    name, customers = calendar.month_name[number], 1200 + 85 * number
    tickets, minutes = 410 - 13 * number, 95 - 5 * number
    return [
        f"## {name}",
        f"In {name} we released **{feature}**, because {need}. A group of {4 + number} customers "
        f"tried it for two weeks first. They sent {20 + 3 * number} notes, and we acted on most of "
        f"them before the release. {result}",
        f"We ended {name} with {customers:,} customers, which is 85 more than a month before. "
        f"Support handled {tickets} tickets, and the first reply took {minutes} minutes on "
        f"average. About {10 + number} of those tickets were about {feature}. Each one was read by "
        "the engineer who had built that part, and answered on the same day.",
        f"| Measure | {name} | Goal |\n|---|---:|---:|\n| Customers | {customers:,} | 2,000 |\n"
        f"| Tickets | {tickets} | 300 |\n| First reply, minutes | {minutes} | 45 |",
        f"- The help pages on {feature} were rewritten after the first week.\n"
        f"- We closed {30 + 2 * number} small bugs, and left {60 - 4 * number} open.\n"
        f"- The team met {2 + number % 3} customers in person, to watch them work.\n"
        "- Backups were restored once as a drill, and every record came back.",
    ]
