"""`loopwright token`: who may use the server. These work on the database itself."""

import json
from typing import Annotated

import typer

from loopwright.cli import arguments, resources
from loopwright.cli.output import Document, counted, minute, show_list

commands = arguments.command_group("Give and take access to the server.")


@commands.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The user. They may have several tokens.")],
    admin: Annotated[bool, typer.Option("--admin", help="May see and cancel everyone's jobs.")] = False,
    as_json: arguments.Json = False,
) -> None:
    """Print a new token. It cannot be shown again."""
    from loopwright.service.access.users import Access

    with resources.database() as database:
        token = Access(database).create_token(name, admin=admin)
    print(json.dumps({"token": token}) if as_json else token)


@commands.command("list")
def list_tokens(as_json: arguments.Json = False) -> None:
    """List the tokens' ids, users and roles."""
    from loopwright.service.access.users import Access

    with resources.database() as database:
        tokens = Access(database).tokens()

    def row(token: Document) -> dict[str, str]:
        times = {"Created (UTC)": minute(token["created"]), "Revoked (UTC)": minute(token["revoked"])}
        return {"Id": token["id"], "User": token["name"], "Role": token["role"], **times}

    show_list(tokens, "tokens", row, as_json)


@commands.command()
def revoke(
    which: Annotated[
        str, typer.Argument(metavar="NAME|ID", help="A user, for all of theirs, or one token's id.")
    ],
    as_json: arguments.Json = False,
) -> None:
    """Revoke tokens, from the next request on. Their user's jobs stay."""
    from loopwright.service.access.users import Access

    with resources.database() as database:
        count = Access(database).revoke(which)
    print(json.dumps({"revoked": count}) if as_json else f"Revoked {counted(count, 'token')}.")
