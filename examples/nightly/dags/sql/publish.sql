INSERT INTO daily_sales
SELECT day, sum(amount) FROM orders WHERE day = '{{ ds }}' GROUP BY day
ON CONFLICT (day) DO UPDATE SET total = excluded.total;
