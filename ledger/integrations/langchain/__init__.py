"""LangChain and LangGraph. It needs the extra `langchain`, and works without LangGraph."""

from ledger.errors import extra

with extra("langchain"):
    from ledger.integrations.langchain.handler import LedgerCallbackHandler

__all__ = ["LedgerCallbackHandler"]
