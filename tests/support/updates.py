"""A server that takes UpdateRows."""

import subprocess

from tests.support.models import item
from tests.support.server import ADMIN_SERVICE, SERVER, Server
from tests.support.wire import bearer, pb, stub, to_tensor

TOKEN = "let-me-write"


def set_rows(table, ids, rows, **fields):
    """The fields of a RowUpdate."""
    return {"table": table, "ids": ids, "rows": to_tensor(rows), **fields}


def set_item(value, row=0):
    """An update that fills one row of `models.item` with `value`."""
    return set_rows("item", [row], item(value, rows=1)["item"])


def erase_rows(table, ids):
    return {"table": table, "ids": ids, "erase": True}


def fold_into(file, *arguments):
    subprocess.run([SERVER, f"--fold-into={file}", *arguments], check=True)
    return file


def fold(model, *flags):
    """Returns a hidden folder beside `model` that holds the folded file."""
    staged = model.parent / ".folded"
    staged.mkdir()
    fold_into(staged / "model.safetensors", *flags, model)
    return staged


def fold_served(server, model):
    return fold(model, f"--state-dir={server.state}")


def bytes_in(folder):
    return int(subprocess.run(["du", "-sb", folder], capture_output=True).stdout.split()[0])


class UpdatedServer(Server):
    """Keeps its token and its state in `folder`."""

    def __init__(self, folder, *arguments, **options):
        (folder / "token").write_text(TOKEN)
        self.state = folder / "state"
        flags = f"--state-dir={self.state}", f"--admin-token-file={folder}/token"
        super().__init__(*flags, *arguments, **options)

    def update(self, *updates, **fields):
        """Each update is a dict of RowUpdate's fields. Returns the reply."""
        return self.send_update(pb.UpdateRowsRequest(updates=updates, **fields))

    def send_update(self, request):
        call = stub(self.channel, ADMIN_SERVICE).UpdateRows
        return call(request, metadata=bearer(TOKEN))
