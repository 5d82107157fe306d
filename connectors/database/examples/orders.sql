-- Makes the table `orders` from a sample of the stream, loads it, and queries it.
CREATE INFERRED PIPELINE IF NOT EXISTS orders
AS LOAD DATA CONNECTOR 'com.singlestore.kafka.connect.kinesis.KinesisSourceConnector'
CONFIG '{"kinesis.stream": "orders", "kinesis.region": "us-east-1", "output.value.field": "data"}'
FORMAT JSON;

START PIPELINE orders FOREGROUND;

SELECT id, event, amount FROM orders ORDER BY id;
