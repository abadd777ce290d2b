-- Replaces one process's gauges in the sums of one key, and returns the sums.
--
-- The value is fifteen numbers: when the present epoch and the last one began, when the pause ends, and the
-- six sums of each epoch. Times are microseconds of the store's clock.
local epoch_length, longest_pause = tonumber(ARGV[1]), tonumber(ARGV[2])
local pause_ends, pause_left = tonumber(ARGV[3]), tonumber(ARGV[4])
local deadline, old_epoch = tonumber(ARGV[5]), tonumber(ARGV[6])
local OLD, NEW = 6, 12 -- the arguments before each process's six gauges
local PRESENT, LAST = 3, 9 -- the numbers before each epoch's six sums

-- As text, since a number in a reply would lose its fraction.
local function written(numbers)
  return string.format(string.rep('%.17g ', #numbers), unpack(numbers))
end

local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
if now > deadline then return written({ now, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }) end

local text = redis.pcall('GET', KEYS[1])
if type(text) == 'table' and not text.err:find('WRONGTYPE') then return text end

-- Anything that this script could not have written is taken for a new key.
local function read()
  local numbers = {}
  if type(text) ~= 'string' or #text > 400 then return end
  for word in text:gmatch('%S+') do
    local number = tonumber(word)
    if not (number and number >= 0 and number < 1e30) then return end
    numbers[#numbers + 1] = number
  end
  if #numbers == 15 and numbers[1] <= now and numbers[3] <= now + longest_pause then return numbers end
end
local record = read() or { now, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }

local age = now - record[1]
if age >= epoch_length then
  local is_kept = age < 2 * epoch_length
  record[1], record[2] = now, is_kept and record[1] or 0
  for at = 1, 6 do
    record[PRESENT + at], record[LAST + at] = 0, is_kept and record[PRESENT + at] or 0
  end
end

local replaced = (old_epoch == record[1] and PRESENT) or (old_epoch == record[2] and LAST)
record[3] = math.max(record[3], math.min(pause_ends, now + math.min(pause_left, longest_pause)))
local pause = math.max(record[3] - now, 0)
local since = record[2] > 0 and math.min(record[2], record[1]) or record[1]
local reply = { now, record[1], now - since, replaced and 1 or 0, pause }
for at = 1, 6 do
  if replaced then record[replaced + at] = math.max(record[replaced + at] - ARGV[OLD + at], 0) end
  record[PRESENT + at] = record[PRESENT + at] + ARGV[NEW + at]
  reply[5 + at] = record[PRESENT + at] + record[LAST + at]
end

redis.call('SET', KEYS[1], written(record), 'PX', math.ceil(math.max(pause, 2 * epoch_length) / 1000))
return written(reply)
