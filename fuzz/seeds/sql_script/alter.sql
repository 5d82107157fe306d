ALTER PIPELINE p SET OFFSETS '[{"partition": {"a": 1}, "offset": null}]';
ALTER PIPELINE p SET CONFIG ::k = 'it\'s; so', ::l = "x"; ALTER PIPELINE p SKIP BAD RECORD;
