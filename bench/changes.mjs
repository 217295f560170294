// @ts-check
// Does one job of changes.py with LanceDB: node changes.mjs MODULES JOB NAME.lance [ARGUMENT]
// It calls the native binding, which takes Arrow IPC as it is, so that no time goes to JavaScript.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";

const [modules, job, uri, argument] = process.argv.slice(2);
const { Connection } = createRequire(import.meta.url)(join(modules, "node_modules/@lancedb/lancedb/dist/native.js"));
const table = await (await Connection.new(dirname(uri), {})).openTable(basename(uri, ".lance"), []);

if (job === "merge") {
  await table.mergeInsert(["id"]).whenMatchedUpdateAll().whenNotMatchedInsertAll().execute(readFileSync(argument));
} else if (job === "delete") {
  await table.delete(argument);
} else if (job === "add-columns") {
  await table.addColumns([{ name: "text_len", valueSql: "length(text)" }]);
} else if (job === "scan") {
  for (const batches = await table.query().execute(); await batches.next(); );
} else if (job === "compact") {
  await table.optimize();
} else {
  const filters = ["true", "id % 7 = 0", "amount IS NULL", "amount > 50", "length(text) % 3 = id % 3"];
  console.log(JSON.stringify(await Promise.all(filters.map((filter) => table.countRows(filter)))));
}
