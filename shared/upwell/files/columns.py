"""Which of a file's columns is which field of a message."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell.files.table import Column, Table
from upwell.schema.fields import NEEDED_IDS, fields_of
from upwell.schema.messages import Kind

_USER = (
    "customerid personid memberid accountid clientid reviewerid readerid uid "
    "user customer person member customerno customernumber username"
)
_ITEM = (
    "productid contentid articleid movieid bookid trackid songid videoid postid clickarticleid "
    "sku stockcode productcode itemcode asin isbn iid item product article movie"
)
# Beside the field's own name, best first. Quantity and rating are two ways to give `value`.
_USUAL_NAMES: dict[Kind, dict[str, str]] = {
    "events": {
        "user_id": _USER,
        "anonymous_id": "visitorid anonid cookieid userpseudoid visitor",
        "session_id": "session usersession visitid invoiceno invoiceid invoice orderid basketid",
        "item_id": _ITEM,
        "type": "eventtype eventname event action actiontype interactiontype interaction "
        "behaviortype behaviourtype feedbacktype",
        "timestamp": "eventtimestamp eventtime datetime ts timestampms occurredat createdat "
        "clicktimestamp unixtime unixreviewtime invoicedate orderdate purchasedate "
        "transactiondate reviewdate eventdate ratedat time date",
        "value": "eventvalue",
        "quantity": "qty units",
        "rating": "stars starrating",
    },
    "items": {
        "item_id": f"{_ITEM} id",
        "title": "name productname itemname producttitle movietitle headline",
        "description": "productdescription desc summary overview body text",
        "categories": "category genres genre categoryname productcategory categoryid section",
        "tags": "tag keywords labels",
        "available": "isavailable instock availability",
        "published_at": "published publishdate publisheddate publicationdate pubdate",
        "expires_at": "expires expirydate expirationdate",
        "url": "link producturl",
        "image_url": "image imagelink imgurl thumbnail",
        "group_id": "itemgroupid parentid parentsku",
    },
    "users": {
        "user_id": f"followerid follower trustorid trustor {_USER} id",
        "interests": "interest",
        "follows": "following",
        "followed_id": "followeeid followingid followed followee trusteeid trustee friendid",
    },
}


@dataclass
class Matched:
    table: Table
    fields: dict[str, Column]
    spare: list[Column]  # kept as context or attributes


def plain(name: str) -> str:
    """A name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name.casefold())


def known_names(kind: Kind) -> dict[str, list[str]]:
    """Each field that a column can fill, with the plain names it goes by."""
    usual = _USUAL_NAMES[kind]
    return {
        field: [plain(field), *usual.get(field, "").split()] for field in [*fields_of(kind), *usual]
    }


def match_columns(kind: Kind, table: Table, options: ReadOptions) -> Matched:
    columns = {column.name: column for column in table.columns}
    known, names = known_names(kind), list(columns)
    for field in options.column:
        if field not in known:
            raise UpwellError(f"--column: {kind} have no field {field!r}, only {', '.join(known)}")
    matched = {field: _find_column(name, names) for field, name in options.column.items()}
    taken = {*matched.values(), *(_find_column(name, names) for name in options.ignore)}
    for field, spellings in known.items():
        if field in matched or (field == "type" and options.type):
            continue
        for spelling in spellings:
            found = [name for name in names if plain(name) == spelling and name not in taken]
            if len(found) > 1:
                raise UpwellError(
                    f"both {found[0]!r} and {found[1]!r} could be {field}; "
                    f"choose with --column {field}=NAME"
                )
            if found:
                matched[field] = found[0]
                taken.add(found[0])
                break
    for choices in NEEDED_IDS[kind]:
        if not matched.keys() & choices:
            raise UpwellError(
                f"no column for {choices[0]} among {_listed(names)}; "
                f"name it with --column {choices[0]}=NAME"
            )
    fields = {field: columns[matched[field]] for field in known if field in matched}
    return Matched(table, fields, [columns[name] for name in names if name not in taken])


def _find_column(wanted: str, names: Sequence[str]) -> str:
    if wanted in names:
        return wanted
    found = [name for name in names if plain(name) == plain(wanted)]
    if len(found) != 1:
        raise UpwellError(f"no column {wanted!r} among {_listed(names)}")
    return found[0]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:40])
