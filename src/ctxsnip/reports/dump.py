"""Either view of a conversation as JSON, with its messages in their own format."""

from ctxsnip.core.codec import Json, as_value
from ctxsnip.core.ids import short_id
from ctxsnip.reports.scrollback import Scrollback
from ctxsnip.session.conversation import Conversation
from ctxsnip.session.history import History


def everything(history: History, scrollback: Scrollback) -> Json:
    contents = history.read([node for step in scrollback.steps for node in step.nodes], fullest=True)
    messages = [
        {
            "id": short_id(node.uuid),
            "uuid": node.uuid,
            "side": node.side,
            "timestamp": node.timestamp,
            "tokens": scrollback.tokens(node),
            "removed_by": step.removed_by,
            "cleared": node.uuid in scrollback.view.cleared,
            "pinned": step.pinned,
            "message": next(contents),
        }
        for step in scrollback.steps
        for node in step.nodes
    ]
    cuts = [cut.as_json() for cut in scrollback.cuts]
    return {"id": history.journal.key, "dialect": history.dialect.name, "messages": messages, "boundaries": cuts}


def model_view(conversation: Conversation) -> Json:
    """What ctxsnip added, such as a notice, has no id."""
    situation = conversation.current()
    messages = [
        {
            "id": short_id(piece.step.uuid) if piece.step else None,
            "uuid": piece.step.uuid if piece.step else None,
            "side": piece.side,
            "tokens": round(piece.tokens * situation.scale),
            "message": as_value(piece.payload),
        }
        for piece in situation.layout.pieces
    ]
    return {
        "id": conversation.key,
        "dialect": conversation.dialect.name,
        "tokens": situation.size,
        "messages": messages,
    }
