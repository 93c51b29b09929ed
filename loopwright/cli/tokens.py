"""`loopwright token`: who may use the server. These work on the database itself."""

import json
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

from loopwright.cli import arguments
from loopwright.cli.records import minute, show_list

commands = typer.Typer(
    help="Give and take access to the server.", no_args_is_help=True, rich_markup_mode=None
)


@commands.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The user. They may have several tokens.")],
    admin: Annotated[bool, typer.Option("--admin", help="May see and cancel everyone's jobs.")] = False,
    as_json: arguments.Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    from loopwright.service.access.users import Access
    from loopwright.service.database import connect

    with connect() as database:
        token = Access(database).create_token(name, admin=admin)
    print(json.dumps({"token": token}) if as_json else token)


@commands.command("list")
def list_tokens(as_json: arguments.Json = False) -> None:
    """List the tokens' ids, users and roles."""
    from loopwright.service.access.users import Access
    from loopwright.service.database import connect

    with connect() as database:
        tokens = Access(database).tokens()

    def row(token: Mapping[str, Any]) -> Sequence[str]:
        return token["id"], token["name"], token["role"], minute(token["created"]), minute(token["revoked"])

    show_list(tokens, "tokens", ("Id", "User", "Role", "Created (UTC)", "Revoked (UTC)"), row, as_json)


@commands.command()
def revoke(
    which: Annotated[
        str, typer.Argument(metavar="NAME|ID", help="A user, for all of theirs, or one token's id.")
    ],
    as_json: arguments.Json = False,
) -> None:
    """Revoke tokens, from the next request on. Their user's jobs stay."""
    from loopwright.service.access.users import Access
    from loopwright.service.database import connect

    with connect() as database:
        count = Access(database).revoke(which)
    print(json.dumps({"revoked": count}) if as_json else f"Revoked {count} token{'' if count == 1 else 's'}.")
