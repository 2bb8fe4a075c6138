-- Version 1 of the ledger, for SQLite and PostgreSQL. Times are Unix milliseconds.

CREATE TABLE IF NOT EXISTS weirlock_ledger (
    version BIGINT PRIMARY KEY,
    revision BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS weirlock_periods (
    app TEXT NOT NULL,
    rule TEXT NOT NULL,
    subject TEXT NOT NULL,
    period_end BIGINT NOT NULL,
    period_start BIGINT NOT NULL,
    next_period_end BIGINT NOT NULL,
    used BIGINT NOT NULL,
    included BIGINT NOT NULL,
    credits BIGINT NOT NULL,
    overage BIGINT NOT NULL,
    PRIMARY KEY (app, rule, subject, period_end)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS weirlock_usage (
    app TEXT NOT NULL,
    rule TEXT NOT NULL,
    subject TEXT NOT NULL,
    period_end BIGINT NOT NULL,
    hour BIGINT NOT NULL,
    caller TEXT NOT NULL,
    labels TEXT NOT NULL,
    used BIGINT NOT NULL,
    included BIGINT NOT NULL,
    credits BIGINT NOT NULL,
    overage BIGINT NOT NULL,
    PRIMARY KEY (app, rule, subject, period_end, hour, caller, labels)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS weirlock_grants (
    app TEXT NOT NULL,
    rule TEXT NOT NULL,
    subject TEXT NOT NULL,
    id TEXT NOT NULL,
    amount BIGINT NOT NULL,
    remaining BIGINT NOT NULL,
    granted_at BIGINT NOT NULL,
    ends_at BIGINT NOT NULL,
    granted_by TEXT NOT NULL,
    PRIMARY KEY (app, rule, subject, id)
) WITHOUT ROWID;

-- What each quota has used since its last reset. The store's balances come from here.
CREATE TABLE IF NOT EXISTS weirlock_counts (
    app TEXT NOT NULL,
    rule TEXT NOT NULL,
    subject TEXT NOT NULL,
    balance_id BIGINT NOT NULL,
    period_end BIGINT NOT NULL,
    reset_at BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    used BIGINT NOT NULL,
    credits BIGINT NOT NULL,
    overage BIGINT NOT NULL,
    PRIMARY KEY (app, rule, subject, balance_id, period_end)
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS weirlock_label_sets (
    app TEXT NOT NULL,
    rule TEXT NOT NULL,
    subject TEXT NOT NULL,
    period_end BIGINT NOT NULL,
    labels TEXT NOT NULL,
    PRIMARY KEY (app, rule, subject, period_end, labels)
) WITHOUT ROWID;

-- The batches, and the charges with ids, that must not be posted again.
CREATE TABLE IF NOT EXISTS weirlock_posted (
    id TEXT PRIMARY KEY,
    app TEXT NOT NULL,
    kept_until BIGINT NOT NULL
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS weirlock_posted_by_end ON weirlock_posted (app, kept_until);

INSERT INTO weirlock_ledger SELECT 1, 0 WHERE NOT EXISTS (SELECT 1 FROM weirlock_ledger);
