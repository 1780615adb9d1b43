-- Builds the globals that every script shares. Scripts reach tables only through read-only proxies, so none can leave
-- anything behind for the next.
local host = ...
local error, next, pairs, rawget, type = error, next, pairs, rawget, type
local rethrow_if_killed, try = host.rethrow_if_killed, host.pcall

collectgarbage("setstepmul", 400)

local function refuse()
  error("Attempt to modify a readonly table", 2)
end

-- The table behind each proxy.
local behind = {}

local function read_only(contents, metatable)
  local proxy, shown = {}, setmetatable({}, { __newindex = refuse, __metatable = false })
  metatable = metatable or {}
  metatable.__index, metatable.__newindex, metatable.__metatable = contents, refuse, shown
  behind[proxy], behind[shown] = contents, {}
  return setmetatable(proxy, metatable)
end

local function sparing_proxies(change)
  return host.divert(change, behind, function() error("Attempt to modify a readonly table", 3) end)
end

local function through_proxies(read)
  return host.divert(read, behind, function(proxy, key) return read(behind[proxy], key) end)
end

local next_through_proxies = through_proxies(next)

-- A script that is being killed may not catch that.
local function unless_killed(succeeded, ...)
  if not succeeded then rethrow_if_killed() end
  return succeeded, ...
end

-- As in Redis, `pcall` gives an error reply as its text, and `xpcall` gives its handler the table.
local function as_text(succeeded, ...)
  if succeeded then return true, ... end
  rethrow_if_killed()
  local failure = ...
  if type(failure) == "table" and type(rawget(failure, "err")) == "string" then return false, failure.err end
  return false, failure
end

-- The handler runs after unwinding, because hooks may be off before it, and then nothing could kill it.
local function handled(handler, succeeded, ...)
  if succeeded then return true, ... end
  rethrow_if_killed()
  return false, (select(2, unless_killed(try(handler, ...))))
end

local resume = coroutine.resume
function coroutine.resume(...)
  return unless_killed(resume(...))
end

table.insert, table.remove = sparing_proxies(host.insert), host.remove
for name, native in pairs(host.math) do math[name] = native end
for name, native in pairs(host.string) do string[name] = native end

local environment

-- Lua 5.1 does not verify bytecode.
local function load_text(source, name)
  if type(source) == "string" and source:byte() == 27 then return nil, "binary chunks are not allowed" end
  local chunk, problem = loadstring(source, name)
  if not chunk then return nil, problem end
  return setfenv(chunk, environment)
end

local function load_pieces(reader, name)
  local pieces = {}
  for piece in reader do
    if piece == "" then break end
    pieces[#pieces + 1] = piece
  end
  return load_text(table.concat(pieces), name or "=(load)")
end

local function reply(field)
  return function(text)
    if type(text) ~= "string" then return { err = "ERR wrong number or type of arguments" } end
    if field == "err" then
      text = text:gsub("^%-", "")
      if not text:find(" ") then text = "ERR " .. text end
    end
    return { [field] = text }
  end
end

local function merged(first, second)
  for name, value in pairs(second) do first[name] = value end
  return first
end

local function with_no_others(globals)
  return setmetatable(globals, {
    __index = function(_, name)
      error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
    end,
  })
end

-- A library's body has this much of `redis` too.
local logging = {
  log = host.redis.log, LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
  REDIS_VERSION = host.version, REDIS_VERSION_NUM = host.version_number,
}

local redis = merged(merged(host.redis, logging), {
  error_reply = reply("err"), status_reply = reply("ok"),
  -- There is no debugger, and it is always a script's effects that are replicated.
  debug = function() end, breakpoint = function() return false end,
  replicate_commands = function() return true end,
  REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
})

local globals = with_no_others({
  _VERSION = _VERSION, assert = assert, error = error, gcinfo = gcinfo, getmetatable = getmetatable, ipairs = ipairs,
  rawequal = rawequal, select = select, tonumber = tonumber, tostring = tostring, type = type,
  unpack = host.unpack, next = next_through_proxies, rawget = through_proxies(rawget),
  pairs = host.divert(pairs, behind, function(proxy) return next_through_proxies, proxy, nil end),
  rawset = sparing_proxies(rawset), setmetatable = sparing_proxies(setmetatable),
  load = load_pieces, loadstring = load_text,
  pcall = function(...) return as_text(try(...)) end,
  xpcall = function(body, handler) return handled(handler, try(body)) end,
  -- The collector's settings would outlive the script.
  collectgarbage = function(option, ...)
    if option == "stop" or option == "setpause" or option == "setstepmul" then return 0 end
    return collectgarbage(option, ...)
  end,
  bit = read_only(host.bit), cjson = read_only(host.make_cjson(host)), cmsgpack = read_only(host.cmsgpack),
  struct = read_only(host.struct), coroutine = read_only(coroutine),
  math = read_only(math), redis = read_only(redis), string = read_only(string), table = read_only(table),
})

local access = {}
environment = read_only(globals, access)
globals._G = environment
getmetatable("").__metatable = read_only({ __index = globals.string })

local register_function, collect = host.make_registrar(host)
local library_globals = with_no_others({
  redis = read_only(with_no_others(merged({ register_function = register_function }, logging))),
})

-- The caller puts the usual globals back.
local function load_library(body)
  access.__index = library_globals
  local registered, failure = collect(body)
  return registered or error(failure, 0)
end

return { environment, globals, load_library, access, {} }
