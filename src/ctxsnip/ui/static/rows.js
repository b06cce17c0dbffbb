// From what the server says of a conversation to the rows of a view: rounds, folds over removed rounds, and cuts.
// A round has the same key in both views. Its `stamp` changes when its text must be asked for again.

export const cutKey = (cut) => `cut ${cut.uuid}`;
export const inForce = (cut) => cut.state === "in force";

function rounds(outline, model) {
  const cuts = new Map(outline.cuts.map((cut) => [cut.uuid, cut]));
  const sent = new Map(model?.rounds.map(([key, , tokens, lostThinking]) => [key, { tokens, lostThinking }]));
  const mayLag = outline.waiting > 0 && model?.version === outline.version;
  return outline.rounds.map(([key, uuid, messages, tokens, removedBy, clearedBy, pinned]) => ({
    kind: "round", key, uuid, messages, tokens, removedBy, pinned,
    cut: cuts.get(removedBy ?? clearedBy),
    stamp: `${uuid} ${removedBy} ${clearedBy}`,
    returning: mayLag && !removedBy && !sent.has(key),
    ...(!removedBy && sent.get(key)),
  }));
}

// `opened` holds the keys of removed rounds that the reader has unfolded. Each fold lists the keys that it `holds`.
function everything(outline, model, opened) {
  const madeAt = new Map();
  for (const cut of outline.cuts) madeAt.set(cut.round, [...(madeAt.get(cut.round) ?? []), cut]);
  const rows = [];
  let fold = null;
  rounds(outline, model).forEach((round, index) => {
    const { key, removedBy, cut } = round;
    if (removedBy !== fold?.removedBy) {
      fold = removedBy && { kind: "fold", key: `fold ${key}`, removedBy, cut, holds: [], messages: 0, tokens: 0 };
      if (fold) rows.push(fold);
    }
    if (fold) {
      fold.holds.push(round);
      fold.messages += round.messages;
      fold.tokens += round.tokens;
      fold.open ||= opened.has(key);
    } else {
      opened.delete(key);
      rows.push(round);
    }
    for (const made of madeAt.get(index) ?? []) {
      rows.push({ kind: "cut", key: cutKey(made), cut: made });
      fold = null;
    }
  });
  return rows.flatMap((row) => (row.open ? [row, ...row.holds] : row));
}

function asSent(outline, model) {
  const logged = rounds(outline, model), places = new Map(logged.map((round, index) => [round.key, index]));
  // A notice stands in a gap. It is a cut's only if that cut made all of the gap.
  const authorAfter = (index) => {
    const cuts = new Set();
    while (logged[++index]?.removedBy) cuts.add(logged[index].cut);
    return cuts.size === 1 ? [...cuts][0] : undefined;
  };
  let last = -1;
  return model.rounds.map(([key, stamp, tokens, , isNotice]) => {
    last = places.get(key) ?? last;
    const round = logged[places.get(key)], cut = isNotice ? authorAfter(last) : round?.cut;
    // What is left of a removed round is in view, and no longer to be steered.
    const left = round?.removedBy && !cut?.waits;
    return { kind: "round", key, cut, ...(!left && round), stamp, tokens, lostThinking: false };
  });
}

export class Rows {
  constructor(source, opened) {
    const { outline, model, asModel } = source ?? {};
    this.all = !source ? [] : asModel ? asSent(outline, model) : everything(outline, model, opened);
    this.places = new Map();
    this.all.forEach((row, index) => {
      this.places.set(row.key, index);
      if (!row.open) row.holds?.forEach((round) => this.places.set(round.key, index));
    });
  }

  // Where a row stands, or what has taken its place: the fold that holds a round, or the first round of a fold.
  indexOf(key) {
    return this.places.get(key) ?? this.places.get(key?.replace("fold ", ""));
  }

  find(key) {
    return this.all[this.indexOf(key)];
  }
}
