CREATE TABLE IF NOT EXISTS orders (day date, id integer, amount numeric);
CREATE TABLE IF NOT EXISTS daily_sales (day date PRIMARY KEY, total numeric);
