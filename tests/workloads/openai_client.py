"""Uses a gateway through the official client, and prints what came back as JSON.

usage: openai_client.py URL KEY CHAT-MODEL [EMBEDDING-MODEL]
"""

import json
import sys

import openai

url, key, model, *embedder = sys.argv[1:]
client = openai.OpenAI(base_url=url, api_key=key, max_retries=0)
ask = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 8, "temperature": 0}
seen = {"models": [each.id for each in client.models.list()]}
answer = client.chat.completions.create(model=model, **ask)
seen |= {"chat": answer.choices[0].message.content, "tokens": answer.usage.completion_tokens}
stream = client.chat.completions.create(model=model, stream=True, **ask)
seen["chunks"] = [chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices]
try:
    client.chat.completions.create(model="unknown", **ask)
except openai.NotFoundError as error:
    seen["unknown"] = error.code
for name in embedder:
    vectors = client.embeddings.create(model=name, input=["a b", "c"]).data
    seen["embeddings"] = [len(each.embedding) for each in vectors]
    response = client.responses.create(model=model, input="hello", max_output_tokens=8)
    seen["response_tokens"] = response.usage.output_tokens
print(json.dumps(seen))
