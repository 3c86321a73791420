import { stage } from "millrace-guest";

export const shout = stage((message) => message.text().toUpperCase());
