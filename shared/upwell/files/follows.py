"""Files with a row for each follow, which are gathered into one message for each follower."""

from upwell.files.columns import Matched

CREATE_PAIRS = "CREATE TABLE pairs (file INT, line BIGINT, follower VARCHAR, followed VARCHAR[])"
GATHER_PAIRS = """
    INSERT INTO staged
    SELECT min(place).file, min(place).line, NULL,
           json_object('user_id', follower, 'follows', list(one ORDER BY place, one)), NULL
    FROM (SELECT follower, one, min({'file': file, 'line': line}) AS place
          FROM (SELECT *, unnest(followed) AS one FROM pairs) GROUP BY follower, one)
    GROUP BY follower"""


def holds_pairs(matched: Matched) -> bool:
    fields = matched.fields
    if "followed_id" in fields:
        return True
    if list(fields) != ["user_id", "follows"] or matched.spare or fields["follows"].form == "json":
        return False
    return matched.table.repeats(fields["user_id"]) > 0


def stage_pairs(file: int, matched: Matched, rows: str) -> None:
    """Adds `rows` to the table `pairs`, and leaves in `matched` only the columns that it used."""
    table, fields = matched.table, matched.fields
    target = "followed_id" if "followed_id" in fields else "follows"
    kept = {field: fields[field] for field in ("user_id", target)}
    unused = [c.name for c in [*fields.values(), *matched.spare] if c not in kept.values()]
    matched.fields, matched.spare = kept, []
    table.notes.append("Each row is a follow; they are gathered into one list per user.")
    if unused:
        table.notes.append(f"A follow has no place for: {', '.join(unused)}.")
    followed = "[f_followed_id ->> '$']" if target == "followed_id" else "f_follows ->> '$[*]'"
    table.database.execute(f"""
        CREATE OR REPLACE TABLE checked AS
        SELECT line, f_user_id ->> '$' AS follower, {followed} AS followed,
               coalesce(problem, if(follower IS NULL OR followed[1] IS NULL,
                                    'a follow needs both of its users', NULL)) AS fault
        FROM {rows};
        INSERT INTO staged SELECT {file}, line, NULL, '', fault
        FROM checked WHERE fault IS NOT NULL;
        INSERT INTO pairs
        SELECT {file}, line, follower, followed FROM checked WHERE fault IS NULL""")
