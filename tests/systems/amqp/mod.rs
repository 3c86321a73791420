//! AMQP, against RabbitMQ.
