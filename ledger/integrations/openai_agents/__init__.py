"""The OpenAI Agents SDK. It needs the extra `openai-agents`."""

from ledger.errors import extra

with extra("openai-agents"):
    from ledger.integrations.openai_agents.hooks import LedgerHooks

__all__ = ["LedgerHooks"]
