import { keyFilter } from "millrace-guest";

export const isUrgent = keyFilter((key) => key.startsWith("A"));
