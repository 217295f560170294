// Prints the chunk that is nearest to a text: node search.mjs BASE_URL MODEL TEXT
import { connect } from "@lancedb/lancedb";

const [url, model, input] = process.argv.slice(2);
const headers = { "Content-Type": "application/json", Authorization: `Bearer ${process.env.EMBEDDINGS_API_KEY ?? ""}` };
const reply = await fetch(`${url}/embeddings`, { method: "POST", headers, body: JSON.stringify({ model, input }) });
if (!reply.ok) throw new Error(await reply.text());
const vector = (await reply.json()).data[0].embedding;

const table = await (await connect(".")).openTable("docs");
const [nearest] = await table.vectorSearch(vector).distanceType("cosine").limit(1).toArray();
console.log(`${nearest.path}: ${nearest.text}`);
