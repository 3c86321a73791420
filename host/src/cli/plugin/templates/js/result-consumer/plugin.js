import { resultConsumer } from "millrace-guest";

export const announce = resultConsumer((product) => console.info(`built ${product.text()}`));
