delete from ledger
