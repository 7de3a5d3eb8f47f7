# frozen_string_literal: true

# Loaded through SPEC_OPTS. Writes the events that graders/results/events.py describes.
# It requires no library: loading json could activate a version that conflicts with the Gemfile.
module Loomwork
  # A reporter listener. Unlike a formatter, it does not replace the default formatter.
  class RSpecListener
    NOTIFICATIONS = %i[start message example_started example_passed example_failed example_pending
                       dump_summary close].freeze
    JSON_STRING = /"((?:[^"\\]|\\.)*)"/.freeze
    LOAD_ERROR = /(?:An error occurred while|While) loading (.+?)(?:\.$|\. - Did you mean| a `raise SyntaxError`)/.freeze

    def self.enabled?
      File.directory?(ENV.fetch('LOOMWORK_REPORT_DIR', '')) && ENV.fetch('PYTEST_CURRENT_TEST', '').empty?
    end

    def initialize
      file_name = "#{Process.pid}-#{Random.urandom(6).unpack1('H*')}.events"
      @event_file = File.open(File.join(ENV.fetch('LOOMWORK_REPORT_DIR'), file_name), 'ab')
      @event_file.sync = true
      @working_directory = Dir.pwd
      @names_by_id = {}
      @expected_count = nil
      @finished_count = 0
      @load_error_count = 0
      @external_error_count = 0
      unhook_environment
      write_event('start', 'rspec')
    end

    def start(notification)
      @expected_count = notification.count
      write_event('no_run') if RSpec.configuration.dry_run?
    end

    def message(notification)
      path = notification.message.to_s.scrub[LOAD_ERROR, 1]
      return if path.nil? || @expected_count

      @load_error_count += 1
      write_event('load_error', File.expand_path(path, @working_directory), '{file}')
    end

    # The name is computed before the example runs: a generated description depends on the outcome.
    def example_started(notification)
      example = notification.example
      titles = [example.metadata[:description].to_s]
      titles = ["(example #{example.id[/(\d+)\]\z/, 1]})"] if titles.first.empty?
      group = example.metadata[:example_group]
      while group
        titles.unshift(group[:description])
        group = group[:parent_example_group]
      end
      @names_by_id[example.id] = ['{file}', *titles].map { |title| convert_to_utf8(title) }.join(' > ')
    end

    def example_passed(notification)
      write_result('passed', notification.example)
    end

    def example_failed(notification)
      write_result('failed', notification.example)
    end

    def example_pending(notification)
      write_result('skipped', notification.example)
    end

    def dump_summary(summary)
      @external_error_count = summary.errors_outside_of_examples_count
      write_event('load_error', nil, 'rspec: outside of examples') if @external_error_count > @load_error_count
    end

    def close(_notification)
      # After a load error or a failed before(:suite) hook, RSpec runs no example.
      is_explained = @names_by_id.empty? && @external_error_count.positive?
      write_event('end') if @finished_count == @expected_count || is_explained
    end

    private

    def write_result(outcome, example)
      @finished_count += 1
      location = [File.expand_path(example.id.rpartition('[').first, @working_directory), @names_by_id.fetch(example.id)]
      result = example.execution_result
      write_event('expected_failure', *location) if result.pending_exception || result.pending_fixed
      write_event(outcome, *location)
    end

    def write_event(*fields)
      @event_file.write("[#{fields.map { |field| encode_json(field) }.join(',')}]\n")
    end

    def encode_json(text)
      return 'null' if text.nil?

      %("#{convert_to_utf8(text).gsub(/["\\\x00-\x1f]/) { |character| format('\\u%04x', character.ord) }}")
    end

    def convert_to_utf8(text)
      text.to_s.dup.force_encoding('UTF-8').scrub
    end

    # Restores the user's values, so that runners started by examples are not hooked.
    def unhook_environment
      ENV.fetch('LOOMWORK_REPORT_ADDED').b.scan(/"(\w+)": \[((?:#{JSON_STRING}(?:, )?)*)\]/o) do |key, list|
        next unless ENV.key?(key)

        additions = list.scan(JSON_STRING).map { |(escaped)| escaped.gsub(/\\(.)/, '\1') }
        value = additions.reduce(ENV.fetch(key).b) { |remainder, addition| remainder.gsub(addition, '') }
        ENV[key] = value.empty? ? nil : value
      end
      ENV.delete_if { |key, _| key.start_with?('LOOMWORK_REPORT_') }
    end
  end
end

if Loomwork::RSpecListener.enabled?
  pending_listener = Loomwork::RSpecListener.new
  # Register on the first call of `reporter`: once the reporter exists, RSpec ignores changes to `output_stream`.
  RSpec.configuration.define_singleton_method(:reporter) do
    reporter = super()
    if pending_listener && reporter.respond_to?(:register_listener)
      reporter.register_listener(pending_listener, *Loomwork::RSpecListener::NOTIFICATIONS)
      pending_listener = nil
    end
    reporter
  end
end
