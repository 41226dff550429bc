"""Finds the record of each message in a model's context, and records the new ones as those of whoever gave them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any, NamedTuple
from weakref import ref

from ledger.mapping.branches import Branch, RecordRef
from ledger.mapping.contexts import Contexts
from ledger.mapping.drafter import Drafter, names_of
from ledger.mapping.messages import Message, key_of, message_key, texts_in, without_reasoning
from ledger.mapping.redact import Cleaner
from ledger.mapping.requests import is_definition
from ledger.mapping.state import INPUT, AskedCall
from ledger.recording.late import APPLICATION
from ledger.records.kinds.base import Actor

HISTORY = "history"  # the agent of the earlier turns and examples that the application hands to a run

_ACTORS: dict[str | None, Actor] = {"user": "human", "system": "tool", HISTORY: "tool", APPLICATION: "tool"}


def quoted(content: Any, candidates: Sequence[tuple[str, str]]) -> list[str]:
    """Return the names of the candidates whose whole text is in `content`."""
    if not candidates:
        return []
    text = "\0".join(texts_in(content))
    return [name for name, quote in candidates if quote and quote in text]


class Bound(NamedTuple):
    """What stands for a context."""

    shown: list[str]
    causes: list[str]  # what else the call rests on
    is_guess: bool


class _Showing:
    """One list of messages, and what is known of how it came about."""

    def __init__(self, messages: Sequence[Message], reader: str | None, prompter: AskedCall | None = None) -> None:
        self.messages = messages
        self.reader = reader
        self.prompter = prompter
        self.is_input = False  # they are what the invocation was given
        self.is_output = False  # the reader's own code made them
        self.history: int | None = None
        self.given: set[Hashable] | None = None


class Binder:
    """Binds model calls to the records of their contexts. It serves one run, and not its continuation."""

    def __init__(self, drafter: Drafter, clean: Cleaner) -> None:
        self._drafter = drafter
        self._state = drafter.state
        self._clean = clean
        self._contexts, self._companions, self._declared = (Contexts(drafter.group) for _ in range(3))
        self._found: tuple[Branch | None, dict[Hashable, str]] = None, {}
        self._unshown: set[str] = set()  # assembled messages that no call has yet been asked to answer
        self._as_shown: dict[Hashable, Hashable] = {}  # a message's key before cleaning, where that changed it

    def bind(self, agent: str | None, name: str, context: Sequence[Message], prompted_by: AskedCall | None) -> Bound:
        """Record the messages that are new, and return what stands for them all."""
        return self._bind(_Showing(context, agent, prompted_by), name)

    def written(self, agent: str | None, name: str, messages: Sequence[Message]) -> list[str]:
        """Record those of the messages that an agent's own code made, and return the names of the new records."""
        showing = _Showing(messages, agent)
        showing.is_output = True
        for number, message in enumerate(messages):
            if not self.knows(message):
                self._add(showing, number, f"{name}/{number}")
        return [each for number in range(len(messages)) if (each := f"{name}/{number}") in self._state.names]

    def knows(self, message: Message) -> bool:
        """Tell whether a model call here would be bound to a record of this message that exists."""
        key = key_of(message.role, self._clean(message.body), message.call_id)
        return bool(self._find(key, message) or (message.role == "assistant" and key in self._state.spoken))

    def past(self, agent: str | None, name: str) -> list[str]:
        """Return what stands for all that the program may have used by now. New records are named after `name`."""
        drafter, state, branch = self._drafter, self._state, self._drafter.branch
        if branch is None:
            return []
        invocation, numbers = branch.invocation, count()
        if invocation.inputs is None or not all(map(state.exists, invocation.inputs)):
            showing = _Showing(invocation.given or (), APPLICATION)
            showing.is_input = True
            invocation.inputs = list(map(state.ref, self._bind(showing, f"{name}/input").shown))

        def group(members: list[RecordRef]) -> RecordRef:
            return drafter.group(agent, f"{name}/before/{next(numbers)}", names_of(members))

        opening = [*filter(state.exists, invocation.earlier or ()), *invocation.inputs]
        return [*names_of(branch.past(opening, state.exists, group)), *self.declared(agent, name)]

    def declared(self, agent: str | None, name: str) -> list[str]:
        declared = self._drafter.lane.declared
        return self._declared.cite(agent, f"{name}/declared", declared.keys()) if declared else []

    def _bind(self, showing: _Showing, name: str) -> Bound:
        state, said = self._state, self._drafter.lane.said
        known, repeats, found = state.known, state.repeats, self._found_so_far()
        members: dict[str, None] = {}
        instructions: dict[str, None] = {}  # often written anew for each call, so they stay out of the sets
        unplaced: Counter[Hashable] = Counter()
        again: list[str] = []  # assembled messages that stand after the last answer, and so are no replay
        for number, message in enumerate(showing.messages):
            key: Hashable = (message.role, message.content, None)  # as `key_of` gives for most, at a third of the cost
            if type(message.content) is not str or message.role not in ("user", "system") or message.call_id:
                key = message_key(message)
            if (stored := known.get(key)) is None:
                if (stored := found.get(key) or self._find(key := self._as_shown.get(key, key), message)) is None:
                    key, stored = self._add(showing, number, f"{name}/{number}")
                if key not in known and message.role != "tool":
                    again.append(found.setdefault(key, stored))
            if again and message.role in ("assistant", "tool"):
                again.clear()
            if repeats and key in repeats:
                stored = state.by_id.get(message.id or "")
                if stored is None or stored not in repeats[key]:
                    unplaced[key] += 1
                    continue
            (instructions if message.role == "system" else members)[stored] = None
        is_guess = False
        for key, times in unplaced.items():  # the same words from several calls: take the latest that it could see
            candidates = self._in_sight(said.get(key, ()), times + 1) or repeats[key][-times - 1 :]
            members.update(dict.fromkeys(candidates[-times:]))
            is_guess = is_guess or times < len(candidates)
        for cited in (members, instructions) if state.embedded else ():
            cited.update({each: None for holder in list(cited) for each in state.embedded.get(holder, ())})
        shown = [*instructions, *self._contexts.cite(showing.reader, f"{name}/context", members.keys())]
        causes = []
        if state.companions:
            companions = dict.fromkeys(self.companions_of([*instructions, *members]))
            causes += self._companions.cite(showing.reader, f"{name}/same", companions.keys())
        if again and not showing.is_input:
            if not self._unshown.issuperset(again):  # code may have made the same text again, from later work
                causes, is_guess = [*causes, *self.past(showing.reader, name)], True
            self._unshown.difference_update(again)
        return Bound(shown, causes, is_guess)

    def _found_so_far(self) -> dict[Hashable, str]:
        """Return the assembled messages that the last call found, if this one sees all that it saw."""
        here, (there, found) = self._drafter.branch, self._found
        follows = (
            here and there and here.invocation is there.invocation and there.place is not None and here.sees(there)
        )
        self._found = here, found if follows else {}
        return self._found[1]

    def companions_of(self, names: list[str]) -> list[str]:
        return [each for name in names for each in self._state.companions.get(name, ())]

    def _in_sight(self, names: Sequence[str], most: int) -> list[str]:
        """Return the last of the lane's records that no parallel branch made."""
        here, found = self._drafter.branch, []
        for name in reversed(names):
            made = self._state.branch_of(name)
            if here is None or made is None or made.invocation is not here.invocation or here.sees(made):
                found.append(name)
                if len(found) == most:
                    break
        return found[::-1]

    def _find(self, key: Hashable, message: Message) -> str | None:
        lane = self._drafter.lane
        if stored := self._state.known.get(key):
            return stored
        if seen := self._in_sight(lane.assembled.get(key, ()), 1):
            return seen[0]
        if message.role == "tool" and message.call_id not in lane.results and not self._drafter.caller(message.call_id):
            return lane.returned.get(key_of("tool", self._clean(message.body)))  # one side has no id
        return None

    def _is_history(self, showing: _Showing, number: int) -> bool:
        """History ends at the last request, or at the first recorded answer.

        What an assistant said after either was said during the run, so that a call has gone unrecorded.
        """
        if showing.history is None:
            showing.history = 0
            for place, message in enumerate(showing.messages):
                if message.role == "user":
                    showing.history = place
                elif message.role == "assistant":
                    spoken = self._state.spoken.get(self._as_shown.get(key := message_key(message), key))
                    if spoken and spoken.is_answer:
                        break
        return number < showing.history

    def _is_given(self, showing: _Showing, message: Message) -> bool:
        """Tell whether the caller handed in this very message. Where that is not known, only what came first is."""
        branch, given = self._drafter.branch, self._drafter.invocation.given
        if showing.is_input or branch is None or is_definition(message):
            return True
        if given is None:
            return not (showing.is_output or branch.has_past())
        if showing.given is None:
            inputs = [branch.invocation.turns, *(each.content for each in given if each.role == INPUT)]
            showing.given = {*map(message_key, given), *(key_of("user", text) for text in texts_in(inputs))}
        return message_key(message) in showing.given

    def _shows_all(self, showing: _Showing) -> bool:
        """Tell whether the program had nothing to build on but messages that are themselves in the context."""
        branch = self._drafter.branch
        if branch is None or branch.invocation.earlier or self._drafter.lane.declared or branch.has_past():
            return False
        return set(map(message_key, branch.invocation.given or ())) <= set(map(message_key, showing.messages))

    def _add(self, showing: _Showing, number: int, name: str) -> tuple[Hashable, str]:
        """Record a message unless its cleaned form is known. Return the key of that form, and the record's name."""
        drafter, state, message = self._drafter, self._state, showing.messages[number]
        role, content = message.role, self._clean(message.body)
        key = key_of(role, content, message.call_id)
        if key != (as_shown := message_key(message)):
            self._as_shown[as_shown] = key
            if stored := self._find(key, message):
                return key, stored
        is_given, spoken = self._is_given(showing, message), state.spoken.get(key)
        if spoken and spoken.record.run != state.run and not showing.is_output:  # said before the seal
            is_given = is_given or spoken.is_answer or spoken.agent in ("user", HISTORY)
        else:
            spoken = None
        repeated = []
        if role != "tool":
            original = state.by_id.get(message.id or "")
            repeated = [original] if original else quoted(content, state.answers)
        documents = quoted(content, state.documents)
        agent, actor, cause = self._speaker(showing, number, is_given, [*repeated, *documents])
        if spoken and role == "assistant":
            agent, actor, cause = spoken.agent, _ACTORS.get(spoken.agent, "model"), spoken.record
        if role == "user" and showing.prompter and not is_given:  # the caller's own words, passed on
            is_given = content in texts_in(showing.prompter.arguments)
        past = [] if is_given or self._shows_all(showing) else self.past(agent, name)
        cited = [*names_of([cause]), *repeated, *self.companions_of(repeated), *documents, *past]
        if message.missing:
            cited.append(drafter.gap(agent, f"{name}/missing", message.missing).name)
        call = self._drafter.caller(message.call_id) if role == "tool" else None
        facts = drafter.facts(
            "message",
            role=role,
            call_id=message.call_id,
            assembled=bool(past) or None,
            speaker=self._clean(message.name),
            label=self._clean(message.label) if role == "unknown" else None,
            failed=message.failed or None,
            extras=self._clean(message.extras or None),
        )
        is_guess = bool(past or repeated or (spoken.is_repeat if spoken else role == "assistant" and actor == "model"))
        is_guess = is_guess and (agent is not None or bool(cited))
        source = call.tool if call else role
        drafter.evidence(agent, name, content, source, facts, cited, is_guess, actor)
        if past and drafter.branch:
            state.branches[name] = ref(drafter.branch)
            self._unshown.add(name)
        return key, name

    def _may_quote(self, quotes: list[str]) -> bool:
        """A caller's turn that quotes a model is a person's only in the conversation where the model said it."""
        given = self._drafter.invocation.given
        if given is None:
            return False
        answers = [self._state.answered[name][1] for name in quotes if name in self._state.answered]
        replayed = "\0".join(texts_in([self._clean(each.body) for each in given if each.role == "assistant"]))
        return all(text in replayed for answer in answers for text in texts_in(without_reasoning(answer)))

    def _speaker(
        self, showing: _Showing, number: int, is_given: bool, quotes: list[str]
    ) -> tuple[str | None, Actor, RecordRef | None]:
        """Return whose a new message is, and the record that is known to have caused it."""
        message, lane = showing.messages[number], self._drafter.lane
        role, maker = message.role, showing.reader or APPLICATION
        agent: str | None
        if role == "tool":
            result = lane.results.get(message.call_id or "")
            if call := self._drafter.caller(message.call_id) or lane.waiting_call(showing.reader, message.name or ""):
                return call.agent, "model", result[0] if result else call.decision
            agent = HISTORY if not showing.is_output and self._is_history(showing, number) else showing.reader
            return agent, _ACTORS.get(agent, "model"), result[0] if result else None
        if role == "user" and showing.prompter is not None:
            return showing.prompter.agent, "model", showing.prompter.decision
        if role == "user":
            is_persons = is_given and (not quotes or self._may_quote(quotes))
            return ("user", "human", None) if is_persons else (maker, "tool", None)
        if showing.is_output:
            return maker, "tool", None
        if role == "assistant":
            if not is_given and self._drafter.invocation.reports_all and self._drafter.invocation.given is not None:
                return APPLICATION, "tool", None
            if self._is_history(showing, number):
                return HISTORY, "tool", None
            if any(self._state.answered.get(each, [None])[0] == maker for each in quotes):  # its code added to it
                return maker, "tool", None
            # An agent that is alone, and goes on from a turn of its tool loop, was only not recorded making it.
            is_own = (message.calls or message.reasoning is not None) and lane.latest.keys() <= {showing.reader}
            agent = showing.reader if is_own else None
        else:
            agent = {"system": "system", INPUT: APPLICATION}.get(role)
        return agent, _ACTORS.get(agent, "model"), None
