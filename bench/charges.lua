-- For wrk: like clients.lua, but each client is a subject that is charged through the API.

dofile((debug.getinfo(1, 'S').source:sub(2):gsub('charges%.lua$', 'clients.lua')))

function request_of(client)
  local headers = { Authorization = 'Bearer the-token-of-the-benchmark' }
  local body = string.format('{"meter":"tokens","subject":"user:%d","cost":7}', client)
  return wrk.format('POST', '/v1/charge', headers, body)
end
