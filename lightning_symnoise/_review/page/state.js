// Where the review stands: which rows are open, and which the spot check has yet to ask.

const stateOf = (row) => (decisions.of(row) ? "decided" : decisions.dispute(row).length ? "disputed" : "open");
const isOpen = (row) => stateOf(row) === "open";
const proposedFor = (row) => (isOpen(row) ? row.action : null);

class SpotRound extends EventTarget {
  #key = `lightning-symnoise/spot/${header.dataset}`;
  #all = report.spot.map((index) => rowAt.get(index));
  #kept = { ended: false, goal: 0 };

  constructor() {
    super();
    this.#load();
    addEventListener("storage", ({ key }) => {
      if (key !== this.#key) return;
      this.#load();
      this.dispatchEvent(new Event("change"));
    });
  }

  /** In the order of the answers. Those without a time are the oldest. */
  get answered() {
    const time = (row) => Date.parse(decisions.answer(row).time) || 0;
    return this.#all.filter((row) => decisions.answer(row)).sort((a, b) => time(a) - time(b));
  }

  /** Their answers differ. Another blind one would not settle that, so they go to the list. */
  get contested() {
    return this.#all.filter((row) => decisions.contested(row));
  }

  /** A row that was settled in the list is asked too: leaving it out would bias the rate. */
  get unanswered() {
    const rows = this.#all.filter((row) => !decisions.answer(row) && !decisions.contested(row));
    const wanted = Math.max(report.spot_goal, this.#kept.goal) - (this.#all.length - rows.length);
    return rows.slice(0, Math.max(wanted, 0));
  }

  get next() {
    return this.unanswered.find((row) => !decisions.skipped(row));
  }

  /** How many more rows the page could ask. */
  get spare() {
    return this.#all.length - this.answered.length - this.contested.length - this.unanswered.length;
  }

  get underWay() {
    const begun = this.#all.some((row) => decisions.answer(row) || decisions.contested(row) || decisions.skipped(row));
    return begun && !this.#kept.ended && Boolean(this.next);
  }

  set underWay(value) {
    if (this.#kept.ended === value) this.#keep({ ended: !value });
  }

  extend() {
    this.#keep({ ended: false, goal: this.#all.length });
  }

  #keep(changes) {
    Object.assign(this.#kept, changes);
    try {
      localStorage.setItem(this.#key, JSON.stringify(this.#kept));
    } catch {
      // The page says so when a decision can't be stored.
    }
    this.dispatchEvent(new Event("change"));
  }

  #load() {
    try {
      const { ended, goal } = JSON.parse(localStorage.getItem(this.#key));
      this.#kept = { ended: Boolean(ended), goal: +goal || 0 };
    } catch {
      // Nothing is stored yet.
    }
  }
}

const spotRound = new SpotRound();
const allSuspects = report.suspects.map((index) => rowAt.get(index));
const otherRows = [...new Set([...allSuspects, ...report.rows])].slice(allSuspects.length);

/** The suspects, and then any other row that someone has decided, as in a spot check. */
const listedRows = () => [...allSuspects, ...otherRows.filter((row) => !isOpen(row))];

/** Those whose opinion may be shown. To see it first would sway an answer. */
function unheld(rows) {
  const held = new Set(spotRound.underWay ? spotRound.unanswered : []);
  return rows.filter((row) => !held.has(row));
}

const visibleSuspects = () => unheld(listedRows());
