//! MQTT, against Mosquitto.
