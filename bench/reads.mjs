// Does what reads.py does, with LanceDB: node reads.mjs FOLDER_WITH_NODE_MODULES URI...
import { createRequire } from "node:module";
import path from "node:path";

const [modules, ...uris] = process.argv.slice(2);
const lancedb = createRequire(path.join(modules, "/"))("@lancedb/lancedb");
const open = async (uri) => (await lancedb.connect(path.dirname(uri))).openTable(path.basename(uri, ".lance"));
const tables = await Promise.all(uris.map(open));
const count = await tables[0].countRows();

async function medians(query, runs) {
  const times = tables.map(() => []);
  for (let run = 0; run <= runs; run++) {
    const drawn = Array.from({ length: 1000 }, () => Math.floor(Math.random() * count));
    const rows = [...new Set(drawn)].sort((a, b) => a - b);
    for (const [i, table] of tables.entries()) {
      const start = performance.now();
      for await (const _ of query(table, rows));
      times[i].push((performance.now() - start) / 1000);
    }
  }
  return times.map((measured) => measured.slice(1).sort((a, b) => a - b)[runs >> 1]);
}

const scan = await medians((table) => table.query(), 3);
const take = await medians((table, rows) => table.takeOffsets(rows), 21);
console.log(JSON.stringify({ scan, take }));
