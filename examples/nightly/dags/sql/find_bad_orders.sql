SELECT array_agg(id) FROM orders WHERE day = '{{ ds }}' AND (amount IS NULL OR amount < 0);
