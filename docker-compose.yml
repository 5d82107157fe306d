# Kafka, a Kinesis and a Pub/Sub emulator, and a worker that runs the example connectors.
# The worker's console is at http://localhost:8083/ui.
#
#   docker compose up --build
#   docker compose exec kafka /opt/kafka/bin/kafka-console-consumer.sh \
#     --bootstrap-server kafka:9092 --include 'orders|events' --from-beginning
name: offtake

x-dummy-aws: &dummy-aws
  AWS_ENDPOINT_URL: http://kinesis:4567
  AWS_ACCESS_KEY_ID: demo
  AWS_SECRET_ACCESS_KEY: demo
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

services:
  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1

  kinesis:
    image: node:20-slim
    command: npx --yes kinesalite@3.3.3 --port 4567 --createStreamMs 0
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/4567"]
      interval: 2s
      retries: 60

  pubsub:
    image: gcr.io/google.com/cloudsdktool/google-cloud-cli:emulators
    command: gcloud beta emulators pubsub start --project=demo --host-port=0.0.0.0:8085
    healthcheck:
      test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/8085"]
      interval: 2s
      retries: 60

  # Creates the stream and the subscription, and puts a message in each.
  seed:
    image: amazon/aws-cli
    environment: *dummy-aws
    depends_on:
      kinesis: { condition: service_healthy }
      pubsub: { condition: service_healthy }
    entrypoint: [bash, -ec]
    command:
      - |
        aws kinesis create-stream --stream-name orders --shard-count 2 || true
        aws kinesis put-record --stream-name orders --partition-key customer-1 \
          --cli-binary-format raw-in-base64-out --data '{"id":1,"event":"order_placed","amount":99.95}'
        call() { curl -sS -X "$$1" "http://pubsub:8085/v1/projects/demo/$$2" -H 'Content-Type: application/json' -d "$$3"; }
        call PUT topics/events '{}'
        call PUT subscriptions/events '{"topic":"projects/demo/topics/events"}'
        call POST topics/events:publish '{"messages":[{"data":"eyJldmVudCI6ImxvZ2luIn0="}]}'

  # The emulators forget everything when they restart, so the worker's offsets have no volume either.
  worker:
    build: .
    environment:
      <<: *dummy-aws
      PUBSUB_EMULATOR_HOST: pubsub:8085
    depends_on:
      kafka: { condition: service_started }
      seed: { condition: service_completed_successfully }
    volumes:
      - ./connectors:/connectors:ro
    # The API has no login here, so only this machine may reach it.
    ports:
      - 127.0.0.1:8083:8083
    command:
      - standalone
      - --listen=0.0.0.0:8083
      - /connectors/kafka/examples/worker.properties
      - /connectors/kinesis/examples/orders-to-kafka.json
      - /connectors/pubsub/examples/events-to-kafka.json
