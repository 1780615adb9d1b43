-- `string.gmatch` and `string.gsub`. They are in Lua so that what a replacement function raises passes through as it is.
-- `search` gives a match's first and last positions, and then its captures or its text.
local search = ...
local concat, find, max, sub = table.concat, string.find, math.max, string.sub

local function gmatch(text, pattern)
  text = sub(text, 1)
  -- Here it is no anchor.
  if sub(pattern, 1, 1) == "^" then pattern = "%" .. pattern end
  local from = 1
  local function advance(first, last, ...)
    if not first then return end
    from = max(first, last) + 1
    return ...
  end
  return function()
    if from <= #text + 1 then return advance(search(text, pattern, from)) end
  end
end

-- In a template, %0 stands for the match and %1 to %9 for its captures.
local function expander(text, template)
  if not find(template, "%", 1, true) then return function() return template end end
  local parts = {}
  for literal, escaped in gmatch(template, "([^%%]*)%%?(.?)") do
    parts[#parts + 1] = literal
    parts[#parts + 1] = tonumber(escaped) or escaped
  end
  return function(first, last, ...)
    local filled = {}
    for index, part in ipairs(parts) do
      if part == 0 then
        part = sub(text, first, last)
      elseif type(part) == "number" then
        part = select(part, ...) or error("invalid capture index", 0)
      end
      filled[index] = part
    end
    return concat(filled)
  end
end

-- Returns a function from what `search` gives to what takes its place.
local function replacer(text, replacement)
  local kind = type(replacement)
  if kind == "function" then return function(_, _, ...) return replacement(...) end end
  if kind == "table" then return function(_, _, key) return replacement[key] end end
  if kind == "string" or kind == "number" then return expander(text, replacement) end
  error("bad argument #3 to 'gsub' (string/function/table expected)", 3)
end

local function gsub(text, pattern, replacement, most)
  text = sub(text, 1)
  most = math.modf(most or #text + 1)
  if sub(pattern, 1, 1) == "^" and most > 1 then most = 1 end
  local replace, pieces, count, copied, from = replacer(text, replacement), {}, 0, 0, 1
  local function advance(first, last, ...)
    if not first then return false end
    local value = replace(first, last, ...) or sub(text, first, last)
    if type(value) ~= "string" and type(value) ~= "number" then
      error("invalid replacement value (a " .. type(value) .. ")", 3)
    end
    pieces[count * 2 + 1] = sub(text, copied + 1, first - 1)
    pieces[count * 2 + 2] = value
    count, copied, from = count + 1, last, max(first, last) + 1
    return true
  end
  while count < most and from <= #text + 1 and advance(search(text, pattern, from)) do end
  pieces[count * 2 + 1] = sub(text, copied + 1)
  return concat(pieces), count
end

string.gmatch, string.gfind, string.gsub = gmatch, gmatch, gsub
