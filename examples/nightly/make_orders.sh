#!/bin/sh
# Writes January's files into the folder $1. The 17th has a negative amount.
mkdir -p "$1"
for day in $(seq -w 1 31); do
    printf 'id,amount\n1,10.50\n2,%s\n' "$day" > "$1/2024-01-$day.csv"
done
printf 'id,amount\n1,10.50\n2,-17\n' > "$1/2024-01-17.csv"
