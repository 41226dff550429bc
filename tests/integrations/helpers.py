import threading

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from ledger import StorageError


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def model(*answers):
    return Scripted(messages=iter(answers))


def calls(tool, call_id, **arguments):
    return AIMessage("", tool_calls=[{"id": call_id, "name": tool, "args": arguments}])


def mapped(ledger, event, run="r"):
    """The run's records that stand for one sort of event."""
    return [each for each in ledger.records(run=run) if each.details.get("metadata", {}).get("mapped") == event]


def shown(decision):
    return [record.content for record in decision.linked("evidence")]


def causes(record):
    return record.linked("derived_from")


def everything(ledger):
    return repr([record.as_json() for record in ledger.records()])


class Disk:
    """Stands between an adapter and a ledger's commits, to count them or to fail them."""

    def __init__(self, ledger, monkeypatch):
        self.full = False
        self.threads = []
        commit = ledger._engine.commit

        def watched(handles):
            if self.full:
                raise StorageError("no space left on device")
            self.threads.append(threading.current_thread())
            commit(handles)

        monkeypatch.setattr(ledger._engine, "commit", watched)
