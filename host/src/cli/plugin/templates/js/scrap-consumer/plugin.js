import { scrapConsumer } from "millrace-guest";

export const alert = scrapConsumer((scrap) => console.warn(`${scrap.key} was ${scrap.reason}`));
